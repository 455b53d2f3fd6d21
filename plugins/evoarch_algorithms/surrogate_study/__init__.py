"""A study of how well a surrogate ranks architectures, by the size and kind of training set."""
