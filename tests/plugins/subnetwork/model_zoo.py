"""Each `create_` function returns a model and a batch of inputs."""

import torch
from torch import nn
from torch.nn import functional

PRETRAINED_NAMES = ("gpt2", "llama", "multi_query_llama", "bert", "vit")


def create_conv_unit(input_count, output_count, kernel_size=3, **options):
    convolution = nn.Conv2d(
        input_count, output_count, kernel_size, padding=kernel_size // 2, bias=False, **options
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(output_count), nn.ReLU(inplace=True))


class BasicBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = create_conv_unit(width, width)
        self.conv, self.norm = nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width)

    def forward(self, inputs):
        outputs = self.norm(self.conv(self.first(inputs)))
        outputs += inputs
        return outputs.relu()


class MixedCnn(nn.Module):
    """Residual, concatenated, depthwise and grouped convolutions, and a flattened feature map."""

    def __init__(self):
        super().__init__()
        self.stem, self.block = create_conv_unit(3, 12), BasicBlock(12)
        self.branch = nn.Sequential(
            create_conv_unit(12, 16, 1), create_conv_unit(16, 16, groups=16), nn.Conv2d(16, 12, 1)
        )
        self.left, self.right = create_conv_unit(12, 8, 1), create_conv_unit(12, 6)
        self.merge = create_conv_unit(14, 16, 1)
        self.grouped = create_conv_unit(16, 24, groups=4, stride=2)
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(24 * 9, 20), nn.PReLU(), nn.Linear(20, 5))

    def forward(self, images):
        features = self.block(self.stem(images))
        features = features + self.branch(features)
        features = torch.cat([self.left(features), self.right(features)], dim=1)
        return self.head(self.grouped(self.merge(features)))


class UNet(nn.Module):
    """A transposed convolution, group norms and a skip connection."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv1d(2, 16, 3, padding="same"), nn.GroupNorm(8, 16))
        self.down = nn.Sequential(nn.Conv1d(16, 12, 3, 2, 2, dilation=2), nn.GroupNorm(2, 12))
        self.up, self.output = nn.ConvTranspose1d(12, 8, 2, 2), nn.Conv1d(24, 2, 1)

    def forward(self, signals):
        skip = self.encoder(signals).relu()
        return self.output(torch.cat([skip, self.up(self.down(skip).relu())], 1))


class FusedAttention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.scale = heads, (width // heads) ** -0.5
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, tokens):
        batch, length, _ = tokens.shape
        fused = self.qkv(tokens).reshape(batch, length, 3, self.heads, -1)
        query, key, value = fused.permute(2, 0, 3, 1, 4)
        weights = (query @ key.mT * self.scale).softmax(-1)
        return self.proj((weights @ value).transpose(1, 2).reshape(batch, length, -1))


class GatedBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), FusedAttention(width, 4)
        self.up, self.down = nn.Linear(width, 48), nn.Linear(24, width)

    def forward(self, tokens):
        tokens = tokens + self.attention(self.norm(tokens))
        gate, value = self.up(tokens).chunk(2, dim=-1)
        return tokens + self.down(functional.silu(gate) * value)


def randomize_norms(model):
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.1, 0.3)
    return model


def create_cnn():
    return randomize_norms(MixedCnn()), torch.randn(32, 3, 6, 6)


def create_unet():
    return UNet(), torch.randn(16, 2, 12)


def create_mlp():
    layers = [nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 24), nn.LayerNorm(24), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(24, 4)), torch.randn(128, 8)


def create_custom_transformer():
    return nn.Sequential(nn.Linear(4, 16), GatedBlock(16), nn.Linear(16, 3)), torch.randn(16, 5, 4)


def create_torch_transformer():
    layer = nn.TransformerEncoderLayer(16, 4, 32, batch_first=True)
    return nn.Sequential(nn.TransformerEncoder(layer, 3), nn.Linear(16, 3)), torch.randn(16, 5, 16)


def create_pretrained(class_name, config_name, **settings):
    import transformers

    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = getattr(transformers, config_name)(**sizes | settings, initializer_range=0.2)
    return getattr(transformers, class_name)(config), {"input_ids": torch.randint(60, (16, 8))}


def create_gpt2():
    tokens = {"vocab_size": 60, "bos_token_id": 0, "eos_token_id": 0}
    return create_pretrained("GPT2LMHeadModel", "GPT2Config", n_positions=32, **tokens)


def create_llama(**settings):
    sizes = {"vocab_size": 60, "intermediate_size": 48, "num_key_value_heads": 2}
    return create_pretrained("LlamaForCausalLM", "LlamaConfig", **sizes | settings)


def create_multi_query_llama():
    return create_llama(num_attention_heads=8, tie_word_embeddings=True)


def create_bert():
    sizes = {"vocab_size": 60, "intermediate_size": 48, "max_position_embeddings": 32}
    model, inputs = create_pretrained("BertForSequenceClassification", "BertConfig", **sizes)
    return model, inputs | {
        "attention_mask": (torch.arange(8) < torch.randint(4, 9, (16, 1))).long()
    }


def create_vit():
    sizes = {"intermediate_size": 48, "image_size": 8, "patch_size": 4}
    model, _ = create_pretrained("ViTForImageClassification", "ViTConfig", **sizes)
    return model, torch.randn(16, 3, 8, 8)


def create_model(name):
    torch.manual_seed(0)
    model, inputs = globals()[f"create_{name}"]()
    return model.eval(), inputs


def compute_output(model, inputs):
    with torch.no_grad():
        outputs = model(**inputs) if isinstance(inputs, dict) else model(inputs)
    return getattr(outputs, "logits", outputs)


def create_evaluation(model, inputs):
    """Return a function that gives a model's mean squared error from `model`."""
    expected = compute_output(model, inputs)
    return lambda candidate: float((compute_output(candidate, inputs) - expected).square().mean())
