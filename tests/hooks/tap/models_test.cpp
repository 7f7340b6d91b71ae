// Whole models, attention's masks, and recomputation.
#include <rapidcheck.h>

#include "hooks/release.h"
#include "hooks/tap/band.h"
#include "tests/hooks/tap/support.h"

namespace apex_hooks::tap_test {
namespace {

using torch::linear;
using torch::randn;

Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, bool causal = false) {
#if APEX_HOOKS_LIBTORCH_SINCE(2, 5)
  return torch::scaled_dot_product_attention(query, key, value, {}, 0, causal, {}, query.size(1) != key.size(1));
#else
  const auto grouped = [&](const Tensor& heads) {
    return heads.size(1) == query.size(1) ? heads : heads.repeat_interleave(query.size(1) / heads.size(1), 1);
  };
  return torch::scaled_dot_product_attention(query, grouped(key), grouped(value), {}, 0, causal);
#endif
}

Tensor gated_mlp(const Tensor& input, std::int64_t width) {
  const Tensor gate = torch::silu(linear(input, trained({width, 32})));
  return linear(gate * linear(input, trained({width, 32})), trained({32, width}));
}

// Projects [batch, sequence, width] to [batch, heads, sequence, size].
Tensor to_heads(const Tensor& input, std::int64_t heads, std::int64_t size) {
  return linear(input, trained({heads * size, input.size(-1)})).unflatten(-1, {heads, size}).transpose(1, 2);
}

Tensor from_heads(const Tensor& heads) {
  return linear(heads.transpose(1, 2).flatten(2), trained({32, heads.size(1) * heads.size(3)}));
}

// Vocabulary 100, width 32, 2 layers, 4 heads.
struct Decoder {
  std::int64_t kv_heads = 4;
  std::int64_t head_size = 8;
  bool tied = false;
  bool checkpointed = false;
  std::vector<std::int64_t> tokens = {1, 16};
  std::function<Tensor(const Tensor&, const Tensor&, const Tensor&)> attention = [](auto&... qkv) {
    return attend(qkv...);
  };

  Tensor operator()() const {
    const auto norm = [](const Tensor& input) { return torch::rms_norm(input, {32}, trained({32})); };
    const Checkpoint::Block block = [this, norm](const Tensor& input) {
      const Tensor normed = norm(input);
      const Tensor mixed =
          input + from_heads(attention(to_heads(normed, 4, head_size), to_heads(normed, kv_heads, head_size),
                                       to_heads(normed, kv_heads, head_size)));
      return mixed + gated_mlp(norm(mixed), 64);
    };
    const Tensor embedding = trained({100, 32});
    Tensor hidden = torch::embedding(embedding, torch::randint(100, tokens));
    for (int layer = 0; layer < 2; ++layer) hidden = checkpointed ? Checkpoint::apply(hidden, block) : block(hidden);
    return linear(norm(hidden), tied ? embedding : trained({100, 32}));
  }
};

TEST(Models, F1TheLookUpIsFreeAndTheHeadAlwaysRuns) {
  EXPECT_EQ(step_of(Decoder{}), (Flops{.forward = 823296, .backward = 2L * 823296}));
  EXPECT_EQ(step_of(Decoder{.tied = true}).model(), 2469888);
}

TEST(Models, F2FewerOrWiderHeads) {
  EXPECT_EQ(step_of(Decoder{.kv_heads = 1}).model(), 2174976);
  EXPECT_EQ(step_of(Decoder{.head_size = 16}).model(), 3452928);
}

TEST(Models, F3OnlyChosenExpertsCount) {
  const Flops flops = flops_of([] {
    const Tensor tokens = randn({10, 32});
    const Tensor chosen = std::get<1>(linear(tokens, trained({8, 32})).topk(2));
    gated_mlp(tokens, 16);
    for (int expert = 0; expert < 8; ++expert) gated_mlp(tokens.index({(chosen == expert).any(1)}), 16);
  });
  EXPECT_EQ(flops.forward, 97280);
}

TEST(Models, F4LatentAttention) {
  const Flops flops = flops_of([] {
    const Tensor input = randn({1, 16, 32});
    const Tensor query = to_heads(linear(input, trained({12, 32})), 4, 12);
    const auto down = linear(input, trained({12, 32})).split_with_sizes({8, 4}, -1);
    const auto up = to_heads(down[0], 4, 14).split_with_sizes({8, 6}, -1);
    from_heads(attend(query, torch::cat({up[0], down[1].unsqueeze(1).expand({1, 4, 16, 4})}, -1), up[1]));
  });
  EXPECT_EQ(flops.forward, 118784);
}

TEST(Models, F5FrozenWeightsHaveNoGradient) {
  const Tensor input = trained({10, 32});
  const auto lora = [&] {
    return linear(input, randn({32, 32})) + linear(linear(input, trained({4, 32})), trained({32, 4}));
  };
  EXPECT_EQ(step_of(lora).model(), 56320);
}

TEST(Models, F8PackedAndPaddedDocuments) {
  const auto by_document = [](const Tensor& query, const Tensor& key, const Tensor& value) {
    const auto part = [&](std::int64_t start, std::int64_t length) {
      return attend(query.narrow(2, start, length), key.narrow(2, start, length), value.narrow(2, start, length));
    };
    return torch::cat({part(0, 10), part(10, 6)}, 2);
  };
  EXPECT_EQ(step_of(Decoder{.attention = by_document}).model(), 2377728);
  EXPECT_EQ(step_of(Decoder{.tokens = {2, 10}}).model(), 2995200);
}

// Attention, on the fused path and on the math path

class Attention : public testing::TestWithParam<bool> {
  Switched fused_{&at::Context::setSDPUseFlash, GetParam()};
};
INSTANTIATE_TEST_SUITE_P(FusedOrNot, Attention, testing::Bool());

// Of a step in which `pairs` of the 256 are seen, at 128 FLOPs each.
Flops step_with_pairs(std::int64_t pairs) {
  return {.forward = 128 * pairs, .backward = 2L * 128 * pairs, .masked = 3L * 128 * (256 - pairs)};
}

Tensor heads() { return trained({1, 4, 16, 8}); }

TEST_P(Attention, Z1ForwardAndBackward) {
  const auto forward = [] { return attend(trained({2, 4, 16, 8}), trained({2, 4, 16, 8}), trained({2, 4, 16, 8})); };
  EXPECT_EQ(step_of(forward), (Flops{.forward = 65536, .backward = 131072}));
  EXPECT_EQ(forward().grad_fn()->name().starts_with("ScaledDotProductFlash"), GetParam());
}

TEST_P(Attention, O3QueryHeadsSetTheCost) {
  EXPECT_EQ(step_of([] { return attend(trained({1, 8, 16, 8}), trained({1, 2, 16, 8}), trained({1, 2, 16, 8})); }),
            (Flops{.forward = 65536, .backward = 131072}));
}

TEST_P(Attention, F9CausalAndWindowed) {
  EXPECT_EQ(step_of([] { return attend(heads(), heads(), heads(), true); }), step_with_pairs(136));
  const auto with_window = [](std::int64_t window) {
    return step_of([&] {
      const AttentionMask mask({.causal = true, .window = window});
      return torch::scaled_dot_product_attention(heads(), heads(), heads(), torch::ones({16, 16}, torch::kBool));
    });
  };
  EXPECT_EQ(with_window(0), step_with_pairs(136));
  EXPECT_EQ(with_window(4), step_with_pairs(58));
  EXPECT_EQ(with_window(64), step_with_pairs(136));
  const AttentionMask window({.window = 4});
  EXPECT_EQ(step_of([] { return attend(heads(), heads(), heads(), true); }), step_with_pairs(58));
}

TEST_P(Attention, CausalInInferenceMode) {
  const c10::InferenceMode inference;
  const Tensor input = randn({1, 4, 16, 8});
  EXPECT_EQ(flops_of([&] { attend(input, input, input, true); }),
            (Flops{.forward = 17408, .masked = 15360, .no_grad = 17408}));
}

TEST_P(Attention, CausalStartsFromTheFirstKeyAndADeclaredMaskFromTheLast) {
  const Tensor query = trained({1, 4, 4, 8});
  EXPECT_EQ(step_of([&] { return attend(query, heads(), heads(), true); }).model(), 3 * 128 * (1 + 2 + 3 + 4));
  const AttentionMask mask({.causal = true});
  EXPECT_EQ(step_of([&] { return attend(query, heads(), heads()); }).model(), 3 * 128 * (13 + 14 + 15 + 16));
}

TEST_P(Attention, FrozenInputsNeedNoGradient) {
  const std::int64_t product = 64L * 136;
  for (int needed = 1; needed < 8; ++needed) {
    const int query = needed & 1, key = needed >> 1 & 1, value = needed >> 2;
    const auto input = [](int trains) { return heads().detach().set_requires_grad(trains != 0); };
    EXPECT_EQ(step_of([&] { return attend(input(query), input(key), input(value), true); }).backward,
              product * (query + key + value + (query | key)));
  }
  const Tensor value = heads();
  EXPECT_EQ(flops_of([&] { torch::autograd::grad({attend(heads(), heads(), value, true).sum()}, {value}); }).backward,
            product);
}

TEST_P(Attention, AMaskTensorIsNotRead) {
  Meter meter;
  const auto run = [] {
    torch::scaled_dot_product_attention(heads(), heads(), heads(), torch::ones({16, 16}, torch::kBool).tril())
        .sum()
        .backward();
  };
  run();
  EXPECT_EQ(total(meter.take()), step_with_pairs(256));
  const AttentionMask mask({.causal = true});
  run();
  EXPECT_EQ(meter.unread_masks(), 1);
}

TEST_P(Attention, BackwardMayBeCountedApart) {
  Tensor output;
  flops_of([&] {
    const AttentionMask mask({.causal = true, .window = 4});
    output = attend(heads(), heads(), heads());
  });
  EXPECT_EQ(step_of([&] { return output; }), (Flops{.backward = 2L * 7424, .masked = 2L * (32768 - 7424)}));
}

TEST_P(Attention, CheckpointingChangesOnlyRecompute) {
  for (const bool by_hand : {false, true}) {
    Decoder decoder;
    if (by_hand) decoder.attention = attend_by_hand;
    const auto masked = [&] {
      const AttentionMask mask({.causal = true, .window = 4});
      return decoder();
    };
    const std::int64_t forward = 2 * 16 * 23680 + 2 * 7424;
    Flops expected = {.forward = forward, .backward = 2 * forward, .masked = 3L * 2 * (32768 - 7424)};
    EXPECT_EQ(step_of(masked), expected);
    decoder.checkpointed = true;
    expected.recompute = forward - 2L * 16 * 3200;
    EXPECT_EQ(step_of(masked), expected);
  }
}

// Attention written by hand

TEST(HandWrittenAttention, F9InSeveralForms) {
  using Form = std::function<Tensor(const Tensor&, const Tensor&, const Tensor&)>;
  const std::map<std::string, Form> forms = {
      {"matmul", attend_by_hand},
      {"no softmax", [](auto& q, auto& k, auto& v) { return q.matmul(k.mT()).exp().matmul(v); }},
      {"einsum",
       [](auto& q, auto& k, auto& v) {
         return torch::einsum("bhqk,bhkd->bhqd", {torch::einsum("bhqd,bhkd->bhqk", {q, k}).softmax(-1), v});
       }},
      {"stacked heads",
       [](auto& q, auto& k, auto& v) {
         return attend_by_hand(q.view({1, 2, 32, 8}), k.narrow(1, 0, 2), v.narrow(1, 0, 2));
       }},
      {"two parts",
       [](auto& q, auto& k, auto& v) {
         const auto scores = [&](int start) { return q.narrow(3, start, 4).matmul(k.narrow(3, start, 4).mT()); };
         return (scores(0) + scores(4)).softmax(-1).matmul(v);
       }},
      {"head by head", [](auto& q, auto& k, auto& v) {
         Tensor sum = torch::zeros({});
         for (int head = 0; head < 4; ++head) sum = sum + attend_by_hand(q[0][head], k[0][head], v[0][head]);
         return sum;
       }}};
  const AttentionMask mask({.causal = true, .window = 4});
  for (const auto& form : forms) {
    EXPECT_EQ(step_of([&] { return form.second(heads(), heads(), heads()); }), step_with_pairs(58)) << form.first;
  }
}

TEST(HandWrittenAttention, HeadsAsWideAsTheSequence) {
  const AttentionMask mask({.causal = true});
  const auto layer = [](const Tensor& input) { return attend_by_hand(input, input, input); };
  EXPECT_EQ(step_of([&] { return layer(layer(trained({1, 2, 16, 16}))); }).model(), 2 * 3 * 128 * 136);
}

TEST(HandWrittenAttention, OtherProductsUnderTheMaskCountInFull) {
  const AttentionMask mask({.causal = true});
  EXPECT_EQ(step_of([] { return gated_mlp(trained({16, 32}), 16); }).masked, 0);
  EXPECT_EQ(
      step_of([] { return trained({4, 10, 32}).bmm(trained({4, 32, 16})).relu().bmm(trained({4, 16, 32})); }).masked,
      0);
}

TEST(HandWrittenAttention, ScoresFromAnEarlierReadingAreNotCorrected) {
  const AttentionMask mask({.causal = true});
  EXPECT_EQ(flops_of([] { heads().matmul(heads().mT()); }), Flops{.forward = 64L * 256});
  EXPECT_EQ(step_of([] { return attend_by_hand(heads(), heads(), heads()); }), step_with_pairs(136));
}

TEST(Masks, EndInAnyOrder) {
  auto mask = std::make_unique<AttentionMask>(Mask{.causal = true});
  mask = std::make_unique<AttentionMask>(Mask{.causal = true, .window = 4});
  const auto forward = [] { return attend(heads(), heads(), heads()); };
  EXPECT_EQ(step_of(forward), step_with_pairs(58));
  mask.reset();
  EXPECT_EQ(step_of(forward), step_with_pairs(256));
  EXPECT_THROW(AttentionMask({.window = -1}), std::invalid_argument);
}

TEST(Masks, BandsAgreeWithCountingPairs) {
  EXPECT_TRUE(rc::check([] {
    const auto size = [] { return *rc::gen::inRange<std::int64_t>(0, 12); };
    const auto limit = [&] { return *rc::gen::element(size(), tap::Band::kAll); };
    const std::int64_t queries = size(), keys = size();
    const tap::Band band = {limit(), limit(), *rc::gen::arbitrary<bool>()};
    std::int64_t removed = 0;
    for (std::int64_t query = 0; query < queries; ++query) {
      const std::int64_t own = band.from_end ? query + keys - queries : query;
      for (std::int64_t key = 0; key < keys; ++key)
        removed += key < own - band.before || key > own + band.after ? 1 : 0;
    }
    RC_ASSERT(tap::masked_share(band, {}, queries, keys).part == removed);
  }));
}

// Recomputation

constexpr std::int64_t kLayer = 2L * 4 * 16 * 16;
constexpr Flops kCheckpointed = {.forward = 2 * kLayer, .backward = 4 * kLayer, .recompute = 2 * kLayer};

Tensor two_layers(const Tensor& input) { return linear(linear(input, trained({16, 16})), trained({16, 16})); }

TEST(Recompute, F6IsKeptOutOfTheModel) {
  EXPECT_EQ(step_of([] { return Checkpoint::apply(trained({4, 16}), two_layers); }), kCheckpointed);
}

TEST(Recompute, WithTheGraphKept) {
  const Flops flops = flops_of([] {
    const Tensor loss = Checkpoint::apply(trained({4, 16}), two_layers).sum();
    loss.backward({}, true);
    loss.backward();
  });
  EXPECT_EQ(flops, (Flops{.forward = 2 * kLayer, .backward = 8 * kLayer, .recompute = 4 * kLayer}));
}

TEST(Recompute, OfLayersThatAreCustomFunctions) {
  const auto layers = [](const Tensor& input) {
    return Multiply::apply(Multiply::apply(Gather::apply(input), trained({16, 16})), trained({16, 16}));
  };
  EXPECT_EQ(step_of([&] { return layers(trained({4, 16})); }), (Flops{.forward = 2 * kLayer, .backward = 4 * kLayer}));
  EXPECT_EQ(step_of([&] { return Checkpoint::apply(trained({4, 16}), layers); }), kCheckpointed);
}

TEST(Recompute, ATeacherIsNoGradAndACheckpointIsNot) {
  const auto teach = [] {
    const torch::NoGradGuard no_grad;
    return two_layers(randn({4, 16}));
  };
  Flops expected = kCheckpointed;
  expected += Flops{.forward = 4 * kLayer, .no_grad = 4 * kLayer};
  EXPECT_EQ(step_of([&] {
              const Tensor before = teach();
              const Tensor student = Checkpoint::apply(trained({4, 16}), two_layers);
              return student * (before + teach());
            }),
            expected);
}

TEST(Recompute, ATeacherInsideTheBlockIsRunAgainAndStaysNoGrad) {
  for (const bool keep_graph : {false, true}) {
    for (int place = 0; place < 3; ++place) {
      const auto block = [place](Tensor hidden) {
        for (int layer = 0; layer < 3; ++layer) {
          const auto teach = [&] {
            const torch::NoGradGuard no_grad;
            return two_layers(hidden);
          };
          hidden = layer == place ? hidden * teach() : linear(hidden, trained({16, 16}));
        }
        return hidden;
      };
      const Flops flops = flops_of(
          [&] { Checkpoint::apply(Checkpoint::apply(trained({4, 16}), block), block).sum().backward({}, keep_graph); });
      EXPECT_EQ(flops,
                (Flops{.forward = 8 * kLayer, .backward = 8 * kLayer, .recompute = 8 * kLayer, .no_grad = 4 * kLayer}))
          << "the teacher is layer " << place << (keep_graph ? ", with the graph kept" : "");
    }
  }
}

TEST(Recompute, AGradientThatLooksLikeItsForwardIsBackward) {
  const Tensor columns = randn({16, 16}), input = trained({16, 16});
  const auto step = [&] { return Multiply::apply(input, columns.as_strided({16, 16}, {1, 1})); };
  EXPECT_EQ(step_of(step), (Flops{.forward = 4 * kLayer, .backward = 8 * kLayer}));
}

TEST(Recompute, AMaskInsideTheBlockStaysWhereItWas) {
  const auto block = [](const Tensor& input) {
    const Tensor causal = [&] {
      const AttentionMask mask({.causal = true});
      return attend(input, input, input);
    }();
    return attend(causal, input, input);
  };
  const std::int64_t forward = 128L * (136 + 256);
  EXPECT_EQ(step_of([&] { return Checkpoint::apply(heads(), block); }),
            (Flops{.forward = forward, .backward = 2 * forward, .recompute = forward, .masked = 3L * 128 * 120}));
}

// The first backward runs one product; the second runs the two gradients of that product.
TEST(Recompute, ABackwardThatCreatesAGraphIsBackward) {
  for (const bool custom : {false, true}) {
    const Tensor input = trained({4, 16}), weight = trained({16, 16});
    const Flops flops = step_of([&] {
      const Tensor output = custom ? Multiply::apply(input, weight) : input.mm(weight);
      return torch::autograd::grad({output}, {input}, {trained({4, 16})}, std::nullopt, true)[0];
    });
    EXPECT_EQ(flops, (Flops{.forward = kLayer, .backward = (custom ? 4 : 3) * kLayer}));
  }
}

}  // namespace
}  // namespace apex_hooks::tap_test
