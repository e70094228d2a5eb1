"""The tensors and settings that llama.cpp expects of each architecture."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from bench.weights import F16, F32, Q8_0, Recipe, WeightType

type Value = bool | int | float | str | list[int] | list[str]


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    ffn: int
    vocabulary: int
    experts: int = 0
    used_experts: int = 0


class Tensor(NamedTuple):
    name: str
    type: WeightType
    shape: tuple[int, ...]  # in ggml's order: the row's length first
    around: float = 0  # if not zero, the values lie within a quarter of this

    @property
    def weights(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.type.size(self.weights)


def matrix(name: str, wanted: WeightType, *shape: int) -> Tensor:
    """Rows that are not whole blocks of the wanted type take a type with smaller blocks."""
    fitting = next(kind for kind in (wanted, Q8_0, F16) if shape[0] % kind.block_weights == 0)
    return Tensor(f"{name}.weight", fitting, shape)


def norm(name: str, length: int) -> Tensor:
    return Tensor(f"{name}.weight", F32, (length,), around=1)


def with_biases(tensors: Iterator[Tensor] | list[Tensor]) -> Iterator[Tensor]:
    for tensor in tensors:
        yield tensor
        yield Tensor(tensor.name.replace(".weight", ".bias"), F32, tensor.shape[1:] or tensor.shape)


@dataclass(frozen=True)
class Llama:
    """The other architectures say how they differ from this one."""

    shape: Shape
    recipe: Recipe

    def settings(self) -> dict[str, Value]:
        shape = self.shape
        sizes: dict[str, Value] = {
            "context_length": 131072,
            "vocab_size": shape.vocabulary,
            "block_count": shape.layers,
            "embedding_length": shape.width,
            "feed_forward_length": shape.ffn,
            "attention.head_count": shape.heads,
            "attention.head_count_kv": shape.kv_heads,
            "attention.key_length": shape.head_size,
            "attention.value_length": shape.head_size,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "rope.dimension_count": shape.head_size,
        }
        if shape.experts:
            sizes["expert_count"] = shape.experts
            sizes["expert_used_count"] = shape.used_experts
            sizes["expert_feed_forward_length"] = shape.ffn
        return sizes

    def tensors(self) -> Iterator[Tensor]:
        yield matrix("token_embd", self.recipe.most, self.shape.width, self.shape.vocabulary)
        for layer in range(self.shape.layers):
            yield from (tensor._replace(name=f"blk.{layer}.{tensor.name}") for tensor in self.layer(layer))
        yield from self.outside_layers()

    def outside_layers(self) -> Iterator[Tensor]:
        yield norm("output_norm", self.shape.width)
        yield matrix("output", self.recipe.output, self.shape.width, self.shape.vocabulary)

    def layer(self, layer: int) -> Iterator[Tensor]:
        yield norm("attn_norm", self.shape.width)
        yield from self.attention(layer)
        yield norm("ffn_norm", self.shape.width)
        yield from self.feed_forward(layer)

    def sensitive(self, layer: int) -> WeightType:
        return self.recipe.sensitive if layer % 2 else self.recipe.most

    def queries_keys_values(self, layer: int) -> Iterator[Tensor]:
        shape = self.shape
        yield matrix("attn_q", self.recipe.most, shape.width, shape.heads * shape.head_size)
        yield matrix("attn_k", self.recipe.most, shape.width, shape.kv_heads * shape.head_size)
        yield matrix("attn_v", self.sensitive(layer), shape.width, shape.kv_heads * shape.head_size)

    def attention(self, layer: int) -> Iterator[Tensor]:
        yield from self.queries_keys_values(layer)
        yield matrix("attn_output", self.recipe.most, self.shape.heads * self.shape.head_size, self.shape.width)

    def gated(self, layer: int, suffix: str, length: int, *experts: int) -> Iterator[Tensor]:
        yield matrix(f"ffn_gate{suffix}", self.recipe.most, self.shape.width, length, *experts)
        yield matrix(f"ffn_up{suffix}", self.recipe.most, self.shape.width, length, *experts)
        yield matrix(f"ffn_down{suffix}", self.sensitive(layer), length, self.shape.width, *experts)

    def feed_forward(self, layer: int) -> Iterator[Tensor]:
        if self.shape.experts:
            yield matrix("ffn_gate_inp", F32, self.shape.width, self.shape.experts)
            yield from self.gated(layer, "_exps", self.shape.ffn, self.shape.experts)
        else:
            yield from self.gated(layer, "", self.shape.ffn)


class Qwen2(Llama):
    def queries_keys_values(self, layer: int) -> Iterator[Tensor]:
        return with_biases(super().queries_keys_values(layer))


class Qwen3(Llama):
    def queries_keys_values(self, layer: int) -> Iterator[Tensor]:
        yield from super().queries_keys_values(layer)
        yield from (norm(name, self.shape.head_size) for name in ("attn_q_norm", "attn_k_norm"))


class Gemma3(Qwen3):
    def settings(self) -> dict[str, Value]:
        return super().settings() | {"attention.sliding_window": 1024}

    def layer(self, layer: int) -> Iterator[Tensor]:
        yield from super().layer(layer)
        yield from (norm(name, self.shape.width) for name in ("post_attention_norm", "post_ffw_norm"))


class GptOss(Llama):
    """Only the experts take the recipe's type, as in the published files."""

    def settings(self) -> dict[str, Value]:
        return super().settings() | {"attention.sliding_window": 128}

    def outside_layers(self) -> Iterator[Tensor]:
        return Llama(self.shape, Recipe(Q8_0, Q8_0, Q8_0)).outside_layers()

    def layer(self, layer: int) -> Iterator[Tensor]:
        yield from (norm(name, self.shape.width) for name in ("attn_norm", "post_attention_norm"))
        yield from with_biases(Llama(self.shape, Recipe(Q8_0, Q8_0, Q8_0)).attention(layer))
        yield matrix("attn_sinks", F32, self.shape.heads)
        yield from with_biases(self.feed_forward(layer))


class DeepSeek2(Llama):
    """Latent attention, one dense layer, then routed and shared experts."""

    LATENT, ROTATED, SHARED_EXPERTS, DENSE_EXPERTS = 512, 64, 2, 8

    def settings(self) -> dict[str, Value]:
        return super().settings() | {
            "feed_forward_length": self.DENSE_EXPERTS * self.shape.ffn,
            "leading_dense_block_count": 1,
            "expert_shared_count": self.SHARED_EXPERTS,
            "expert_weights_scale": 1.0,
            "attention.head_count_kv": 1,
            "attention.q_lora_rank": 0,
            "attention.kv_lora_rank": self.LATENT,
            "attention.key_length": self.LATENT + self.ROTATED,
            "attention.value_length": self.LATENT,
            "attention.key_length_mla": self.shape.head_size + self.ROTATED,
            "attention.value_length_mla": self.shape.head_size,
            "rope.dimension_count": self.ROTATED,
        }

    def queries_keys_values(self, layer: int) -> Iterator[Tensor]:
        shape, most = self.shape, self.recipe.most
        yield matrix("attn_q", most, shape.width, shape.heads * (shape.head_size + self.ROTATED))
        yield matrix("attn_kv_a_mqa", most, shape.width, self.LATENT + self.ROTATED)
        yield norm("attn_kv_a_norm", self.LATENT)
        yield matrix("attn_k_b", most, shape.head_size, self.LATENT, shape.heads)
        yield matrix("attn_v_b", most, self.LATENT, shape.head_size, shape.heads)

    def feed_forward(self, layer: int) -> Iterator[Tensor]:
        if layer == 0:
            yield from self.gated(layer, "", self.DENSE_EXPERTS * self.shape.ffn)
        else:
            yield from super().feed_forward(layer)
            yield from self.gated(layer, "_shexp", self.SHARED_EXPERTS * self.shape.ffn)


class Qwen35(Qwen3):
    """Three layers of gated delta net for each one of gated attention."""

    STATE, TAPS, PERIOD = 128, 4, 4

    def settings(self) -> dict[str, Value]:
        rotated = self.shape.head_size // 4
        return super().settings() | {
            "full_attention_interval": self.PERIOD,
            "rope.dimension_count": rotated,
            "rope.dimension_sections": [rotated // 4, rotated // 8, rotated // 8, 0],
            "ssm.conv_kernel": self.TAPS,
            "ssm.state_size": self.STATE,
            "ssm.group_count": self.shape.heads,
            "ssm.time_step_rank": 2 * self.shape.heads,
            "ssm.inner_size": 2 * self.shape.heads * self.STATE,
        }

    def layer(self, layer: int) -> Iterator[Tensor]:
        yield from (norm(name, self.shape.width) for name in ("attn_norm", "post_attention_norm"))
        yield from self.delta_net() if (layer + 1) % self.PERIOD else self.attention(layer)
        yield from self.feed_forward(layer)

    def queries_keys_values(self, layer: int) -> Iterator[Tensor]:
        queries, *others = super().queries_keys_values(layer)
        yield queries._replace(shape=(self.shape.width, 2 * queries.shape[1]))  # each query has a gate
        yield from others

    def delta_net(self) -> Iterator[Tensor]:
        width, most, heads = self.shape.width, self.recipe.most, 2 * self.shape.heads
        values = heads * self.STATE
        yield matrix("attn_qkv", most, width, 2 * values)
        yield matrix("attn_gate", most, width, values)
        yield matrix("ssm_conv1d", F32, self.TAPS, 2 * values)
        yield Tensor("ssm_dt.bias", F32, (heads,))
        yield Tensor("ssm_a", F32, (heads,), around=-1)
        yield from (matrix(name, most, width, heads) for name in ("ssm_beta", "ssm_alpha"))
        yield norm("ssm_norm", self.STATE)
        yield matrix("ssm_out", most, values, width)


class Bert(Llama):
    POSITIONS, MEAN_POOLING = 512, 1

    def settings(self) -> dict[str, Value]:
        return super().settings() | {
            "context_length": self.POSITIONS,
            "attention.causal": False,
            "attention.layer_norm_epsilon": 1e-12,
            "pooling_type": self.MEAN_POOLING,
        }

    def outside_layers(self) -> Iterator[Tensor]:
        yield matrix("token_types", F32, self.shape.width, 2)
        yield matrix("position_embd", F32, self.shape.width, self.POSITIONS)
        yield from with_biases([norm("token_embd_norm", self.shape.width)])

    def layer(self, layer: int) -> Iterator[Tensor]:
        _, up, down = self.feed_forward(layer)
        norms = [norm(name, self.shape.width) for name in ("attn_output_norm", "layer_output_norm")]
        return with_biases([*self.attention(layer), up, down, *norms])


ARCHITECTURES: dict[str, type[Llama]] = {
    "llama": Llama,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen3moe": Qwen3,
    "gemma3": Gemma3,
    "gpt-oss": GptOss,
    "deepseek2": DeepSeek2,
    "qwen35": Qwen35,
    "bert": Bert,
}
