"""The classifiers of the benchmark, as a user would write them."""

import torch
from torch import nn
from torch.nn import functional


def create_conv_unit(input_count, output_count, kernel_size=3, stride=1, groups=1):
    convolution = nn.Conv2d(
        input_count, output_count, kernel_size, stride, kernel_size // 2, groups=groups, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(output_count), nn.ReLU())


def create_classifier(width):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))


def create_sequential_cnn():
    """Nine convolutions and a linear layer."""
    layers, input_count = [], 1
    for width in (16, 32, 64):
        for index in range(3):
            stride = 2 if index == 0 and input_count > 1 else 1
            layers.append(create_conv_unit(input_count, width, stride=stride))
            input_count = width
    return nn.Sequential(*layers, create_classifier(input_count))


class InvertedResidual(nn.Module):
    def __init__(self, input_count, output_count, stride):
        super().__init__()
        width = 4 * input_count
        self.has_shortcut = stride == 1 and input_count == output_count
        self.body = nn.Sequential(
            create_conv_unit(input_count, width, 1),
            create_conv_unit(width, width, 3, stride, groups=width),
            create_conv_unit(width, output_count, 1)[:2],
        )

    def forward(self, inputs):
        return inputs + self.body(inputs) if self.has_shortcut else self.body(inputs)


def create_mobile_cnn():
    """Seven inverted residual blocks with depthwise convolutions."""
    layers, input_count = [create_conv_unit(1, 16, stride=2)], 16
    for width, stride in [(16, 1), (32, 2), (32, 1), (32, 1), (64, 2), (64, 1), (64, 1)]:
        layers.append(InvertedResidual(input_count, width, stride))
        input_count = width
    return nn.Sequential(*layers, create_conv_unit(input_count, 128, 1), create_classifier(128))


def create_resnet():
    """timm's ResNet-18, with the stem for small images."""
    import timm

    model = timm.create_model("resnet18", in_chans=1, num_classes=10)
    model.conv1, model.maxpool = nn.Conv2d(1, 64, 3, 1, 1, bias=False), nn.Identity()
    return model


def create_vit():
    """Hugging Face's ViT with six layers."""
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 128, "num_attention_heads": 8, "intermediate_size": 512}
    images = {"image_size": 28, "patch_size": 4, "num_channels": 1, "num_labels": 10}
    return ViTForImageClassification(ViTConfig(num_hidden_layers=6, **sizes, **images))


class CentroidClassifier(nn.Module):
    """Scores a text by the cosine similarity of its embedding to each class's mean embedding."""

    def __init__(self, encoder, class_count):
        super().__init__()
        self.encoder, self.config = encoder, encoder.config
        self.head = nn.Linear(encoder.config.hidden_size, class_count, bias=False)

    def compute_embeddings(self, token_ids):
        return functional.normalize(self.encoder(token_ids).last_hidden_state.mean(1))

    @torch.no_grad()
    def fit_centroids(self, token_ids, labels):
        embeddings = torch.cat(list(map(self.compute_embeddings, token_ids.split(64))))
        sums = torch.zeros_like(self.head.weight).index_add_(0, labels, embeddings)
        self.head.weight.copy_(20 * functional.normalize(sums))

    def forward(self, token_ids):
        return self.head(self.compute_embeddings(token_ids))
