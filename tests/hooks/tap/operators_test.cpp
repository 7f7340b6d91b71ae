// The count of each operator family.
#include <sstream>

#include <ATen/core/dispatch/Dispatcher.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>
#include <torch/csrc/jit/runtime/operator.h>
#include <torch/library.h>

#include "hooks/release.h"
#include "hooks/tap/formulas.h"
#include "tests/hooks/tap/support.h"

namespace apex_hooks::tap_test {
namespace {

using torch::randn;

std::int64_t forward_of(const std::function<void()>& work) { return flops_of(work).forward; }

TEST(Operators, Z3VectorsBatchesAndInPlace) {
  EXPECT_EQ(forward_of([] { randn({4, 8}).mv(randn({8})); }), 64);
  EXPECT_EQ(forward_of([] { randn({8}).dot(randn({8})); }), 16);
  EXPECT_EQ(forward_of([] { randn({4, 6}).addbmm(randn({3, 4, 5}), randn({3, 5, 6})); }), 720);
  EXPECT_EQ(forward_of([] { randn({3, 4, 6}).baddbmm(randn({3, 4, 5}), randn({3, 5, 6})); }), 720);
  EXPECT_EQ(forward_of([] { randn({4, 6}).addmm_(randn({4, 5}), randn({5, 6})); }), 240);
}

TEST(Operators, OtherOverloadsCountAlike) {
  const Tensor a = randn({4, 5}), b = randn({5, 6}), as = randn({3, 4, 5}), bs = randn({3, 5, 6}), v = randn({5});
  Tensor out = randn({4, 6}), outs = randn({3, 4, 6}), column = randn({4});
  EXPECT_EQ(forward_of([&] { torch::mm_out(out, a, b); }), 240);
  EXPECT_EQ(forward_of([&] { torch::matmul_out(out, a, b); }), 240);
  EXPECT_EQ(forward_of([&] { torch::addmm_out(out, randn({6}), a, b); }), 240);
  EXPECT_EQ(forward_of([&] { torch::_addmm_activation(randn({6}), a, b); }), 240);
  EXPECT_EQ(forward_of([&] { torch::bmm_out(outs, as, bs); }), 720);
  EXPECT_EQ(forward_of([&] { outs.baddbmm_(as, bs); }), 720);
  EXPECT_EQ(forward_of([&] { out.addbmm_(as, bs); }), 720);
  EXPECT_EQ(forward_of([&] { column.addmv(a, v); }), 40);
  EXPECT_EQ(forward_of([&] { column.addmv_(a, v); }), 40);
  EXPECT_EQ(forward_of([&] { a.addr(column, v); }), 40);
  EXPECT_EQ(forward_of([&] { v.vdot(v); }), 10);
  EXPECT_EQ(forward_of([&] { torch::einsum("bij,bjk->bik", {as, bs}); }), 720);
  EXPECT_EQ(forward_of([&] { randn({0, 5}).mm(b); }), 0);
}

TEST(Operators, BilinearCountsAsItsTwoProducts) {
  EXPECT_EQ(forward_of([] { torch::bilinear(randn({4, 5}), randn({4, 6}), randn({3, 5, 6})); }),
            2 * 4 * 3 * 5 * 6 + 2 * 4 * 3 * 6);
}

TEST(Operators, MkldnnLinear) {
  const Tensor input = randn({4, 8}).to_mkldnn().requires_grad_();
  const Tensor weight = trained({16, 8});
  EXPECT_EQ(step_of([&] { return torch::mkldnn_linear(input, weight).to_dense(); }),
            (Flops{.forward = 1024, .backward = 2048}));
}

#if APEX_HOOKS_LIBTORCH_SINCE(2, 11)
TEST(Operators, Z4GroupedMatmul) {
  const Tensor offsets = torch::tensor({8, 8, 24}, torch::kInt);
  const Tensor rows = trained({24, 16}, torch::kBFloat16), experts = trained({3, 16, 32}, torch::kBFloat16);
  EXPECT_EQ(
      flops_of([&] { torch::_grouped_mm(rows, experts, offsets).backward(torch::ones({24, 32}, torch::kBFloat16)); }),
      (Flops{.forward = 24576, .backward = 2L * 24576}));
  EXPECT_EQ(forward_of([&] { torch::_grouped_mm(rows.view({3, 8, 16}), experts); }), 24576);
}
#endif

TEST(Operators, K3ArithmeticFollowsWhatIsMultiplied) {
  const Tensor a = randn({32, 16}), b = randn({16, 8});
  const std::int64_t flops = 2L * 32 * 16 * 8;
  const auto in = [&](at::ScalarType type) { return arithmetics_of([&] { a.to(type).mm(b.to(type)); }); };
  EXPECT_EQ(in(torch::kDouble), (Calls{{"fp64", flops}}));
  EXPECT_EQ(in(torch::kFloat), (Calls{{"fp32", flops}}));
  EXPECT_EQ(in(torch::kHalf), (Calls{{"fp16", flops}}));
  EXPECT_EQ(in(torch::kLong), (Calls{{"other", flops}}));
  EXPECT_EQ(arithmetics_of([&] { torch::_int_mm(a.to(torch::kChar), b.to(torch::kChar)); }), (Calls{{"int8", flops}}));
  EXPECT_EQ(arithmetics_of([&] {
              torch::_weight_int8pack_mm(a.to(torch::kBFloat16), b.t().contiguous().to(torch::kChar),
                                         torch::ones({8}, torch::kBFloat16));
            }),
            (Calls{{"bf16", flops}}));
#if APEX_HOOKS_LIBTORCH_SINCE(2, 11)
  EXPECT_EQ(arithmetics_of([&] {
              const auto fp8 = torch::kFloat8_e4m3fn;
              torch::_scaled_mm(a.to(fp8), b.t().contiguous().t().to(fp8), torch::ones({}), torch::ones({}), {}, {},
                                torch::kFloat);
            }),
            (Calls{{"fp8", flops}}));
#endif
  const Switched autocast = bf16_autocast(at::kCPU);
  EXPECT_EQ(in(torch::kFloat), (Calls{{"bf16", flops}}));
}

TEST(Operators, K3EachLibraryHasItsOwnTf32Switch) {
  using tap::Tf32Switch;
  const auto on_gpu = [](Tf32Switch tf32) { return tap::arithmetic_of(at::kFloat, /*on_cuda=*/true, tf32); };
  EXPECT_EQ(on_gpu(Tf32Switch::matmul), Arithmetic::fp32);
  EXPECT_EQ(on_gpu(Tf32Switch::convolution), Arithmetic::tf32);
  EXPECT_EQ(on_gpu(Tf32Switch::rnn), Arithmetic::tf32);

  const Switched matmul(&at::Context::setAllowTF32CuBLAS, true, false);
  const Switched cudnn(&at::Context::setAllowTF32CuDNN, false);
  EXPECT_EQ(on_gpu(Tf32Switch::matmul), Arithmetic::tf32);
  EXPECT_EQ(on_gpu(Tf32Switch::convolution), Arithmetic::fp32);
  EXPECT_EQ(on_gpu(Tf32Switch::rnn), Arithmetic::fp32);
  EXPECT_EQ(tap::arithmetic_of(at::kFloat, /*on_cuda=*/false, Tf32Switch::matmul), Arithmetic::fp32);
}

TEST(Operators, O1GroupedConvolution) {
  torch::nn::Conv2d conv(torch::nn::Conv2dOptions(8, 16, 3).padding(1).groups(4));
  for (const bool mkldnn : {true, false}) {
    const Switched backend(&at::Context::setUserEnabledMkldnn, mkldnn);
    EXPECT_EQ(step_of([&] { return conv(trained({2, 8, 10, 10})); }), (Flops{.forward = 115200, .backward = 230400}));
    EXPECT_EQ(step_of([&] { return conv(randn({2, 8, 10, 10})); }), (Flops{.forward = 115200, .backward = 115200}));
  }
}

TEST(Operators, O2TransposedConvolution) {
  torch::nn::ConvTranspose2d conv(torch::nn::ConvTranspose2dOptions(4, 6, 2).stride(2));
  EXPECT_EQ(step_of([&] { return conv(trained({1, 4, 5, 5})); }), (Flops{.forward = 4800, .backward = 9600}));
}

TEST(Operators, ConvolutionBackEndsCalledDirectly) {
  const Tensor image = trained({2, 3, 8, 8}), weight = trained({4, 3, 3, 3});
  const std::int64_t flops = 2L * 2 * 4 * 6 * 6 * 27;
  const Flops step = {.forward = flops, .backward = 2 * flops};
  EXPECT_EQ(step_of([&] { return torch::thnn_conv2d(image, weight, {3, 3}, {}, {1, 1}, {0, 0}); }), step);
  EXPECT_EQ(step_of([&] { return torch::slow_conv_dilated2d(image, weight, {3, 3}, {}, {1, 1}, {0, 0}, {1, 1}); }),
            step);
  EXPECT_EQ(step_of([&] { return torch::mkldnn_convolution(image, weight, {}, {0, 0}, {1, 1}, {1, 1}, 1); }), step);
  EXPECT_EQ(step_of([&] {
              return torch::slow_conv_transpose2d(trained({2, 4, 6, 6}), weight, {3, 3}, {}, {1, 1}, {0, 0}, {0, 0},
                                                  {1, 1});
            }),
            step);
  EXPECT_EQ(step_of([] { return torch::conv_tbc(trained({7, 2, 3}), trained({3, 3, 4}), trained({4}), 1); }),
            step_of([] { return torch::conv1d(trained({2, 3, 7}), trained({4, 3, 3}), {}, 1, at::IntArrayRef{1}); }));
}

// With ones for input and weight, and no padding, the output adds up to the number of multiply-adds.
TEST(Operators, ConvolutionsCountTheirMultiplyAdds) {
  EXPECT_TRUE(rc::check([] {
    const auto draw = [](std::int64_t least, std::int64_t most) { return *rc::gen::inRange(least, most + 1); };
    const bool transposed = *rc::gen::arbitrary<bool>();
    const std::int64_t groups = draw(1, 3), channels = groups * draw(1, 2);
    std::vector<std::int64_t> input = {draw(1, 2), channels}, stride, dilation, zeros;
    std::vector weight =
        transposed ? std::vector{channels, draw(1, 2)} : std::vector{groups * draw(1, 2), channels / groups};
    for (std::int64_t dims = draw(1, 3); dims > 0; --dims) {
      input.push_back(draw(5, 7));
      weight.push_back(draw(1, 3));
      stride.push_back(draw(1, 2));
      dilation.push_back(draw(1, 2));
      zeros.push_back(0);
    }
    Tensor output;
    const Flops flops = step_of([&] {
      return output = torch::convolution(torch::ones(input, torch::kDouble).requires_grad_(),
                                         torch::ones(weight, torch::kDouble).requires_grad_(), {}, stride, zeros,
                                         dilation, transposed, zeros, groups);
    });
    RC_ASSERT(flops.forward == 2 * output.sum().item<std::int64_t>());
    RC_ASSERT(flops.backward == 2 * flops.forward);
  }));
}

TEST(Operators, MatmulsCountTheirMultiplyAdds) {
  EXPECT_TRUE(rc::check([] {
    const auto size = [] { return *rc::gen::inRange<std::int64_t>(1, 5); };
    const std::int64_t inner = size();
    std::vector left = {inner}, right = {inner};
    if (*rc::gen::arbitrary<bool>()) left.insert(left.begin(), size());
    if (*rc::gen::arbitrary<bool>()) right.push_back(size());
    for (int batch_dims = *rc::gen::inRange(0, 3); batch_dims > 0; --batch_dims) {
      const std::int64_t batch = size();
      if (left.size() > 1) left.insert(left.begin(), *rc::gen::element<std::int64_t>(1, batch));
      if (right.size() > 1) right.insert(right.begin(), *rc::gen::element<std::int64_t>(1, batch));
    }
    Tensor output;
    const std::int64_t flops = forward_of([&] { output = torch::ones(left).matmul(torch::ones(right)); });
    RC_ASSERT(flops == 2 * output.sum().item<std::int64_t>());
  }));
}

TEST(Operators, O4LinearInEveryMode) {
  torch::nn::Linear linear(8, 16);
  const auto run = [&] { linear(randn({2, 5, 8})); };
  EXPECT_EQ(flops_of(run), Flops{.forward = 2560});
  EXPECT_EQ(forward_of([] { randn({2, 1, 6, 7}).matmul(randn({3, 7, 5})); }), 2520);
  {
    const torch::NoGradGuard no_grad;
    EXPECT_EQ(flops_of(run), (Flops{.forward = 2560, .no_grad = 2560}));
  }
  const c10::InferenceMode inference;
  EXPECT_EQ(flops_of(run), (Flops{.forward = 2560, .no_grad = 2560}));
  EXPECT_EQ(forward_of([] { randn({2, 1, 6, 7}).matmul(randn({3, 7, 5})); }), 2520);
}

TEST(Operators, Z2LstmFusedOrNot) {
  torch::nn::LSTM lstm(10, 20);
  for (const bool fused : {true, false}) {
    const Switched backend(&at::Context::setUserEnabledMkldnn, fused);
    EXPECT_EQ(forward_of([&] { lstm(randn({5, 3, 10})); }), 72000);
  }
}

TEST(Operators, FusedLstmCountsAsItsMatmuls) {
  EXPECT_TRUE(rc::check([] {
    const auto size = [] { return *rc::gen::inRange<std::int64_t>(1, 4); };
    const auto coin = [] { return *rc::gen::arbitrary<bool>(); };
    const std::int64_t layers = size(), batch = size(), length = size(), directions = coin() ? 2 : 1;
    const bool batch_first = coin();
    torch::nn::LSTM lstm(torch::nn::LSTMOptions(3, 5)
                             .num_layers(layers)
                             .bidirectional(directions == 2)
                             .bias(coin())
                             .batch_first(batch_first));
    for (Tensor& weight : lstm->parameters()) weight.set_requires_grad(coin());
    const Tensor input =
        (batch_first ? randn({batch, length, 3}) : randn({length, batch, 3})).set_requires_grad(coin());
    const auto state = [&] { return randn({layers * directions, batch, 5}).set_requires_grad(coin()); };
    const std::tuple states(state(), state());
    const auto step = [&](bool fused) {
      const Switched backend(&at::Context::setUserEnabledMkldnn, fused);
      return step_of([&] { return std::get<0>(lstm(input, states)) * trained({1}); });
    };
    RC_ASSERT(step(true) == step(false));
  }));
}

TEST(Operators, N1ShapesOnly) {
  const Tensor square = torch::empty({2048, 2048}, torch::kMeta);
  EXPECT_EQ(forward_of([&] { square.mm(square); }), 17179869184);
  const Tensor vast = torch::empty({1 << 22, 1 << 22}, torch::kMeta);
  EXPECT_EQ(count_flops([&] { vast.mm(vast); }).uncounted, (Calls{{"aten::mm", 1}}));
}

TEST(Operators, SparseAndHeavyOperatorsAreNamed) {
  const Tensor sparse = torch::eye(4).to_sparse();
  const FlopCount count = count_flops([&] {
    sparse.mm(randn({4, 4}));
    torch::fft::rfft(randn({8}));
    torch::fft::rfft(randn({8}));
    torch::cdist(randn({30, 4}), randn({30, 4}));
  });
  EXPECT_EQ(count.forward, 0);
  EXPECT_THAT(count.uncounted, testing::IsSupersetOf(Calls{{"aten::mm", 1}, {"aten::_fft_r2c", 2}}));
  EXPECT_EQ(count.uncounted.size(), 3);
}

TEST(Operators, NestedTensorsCountNoPadding) {
  const auto nested = [](const std::vector<Tensor>& parts) { return torch::_nested_tensor_from_tensor_list(parts); };
  const Tensor rows = nested({trained({2, 8}), trained({5, 8})});
  const Tensor columns = nested({randn({8, 3}), randn({8, 4})});
  EXPECT_EQ(forward_of([&] { rows.bmm(columns); }), 2 * 8 * (2 * 3 + 5 * 4));
  EXPECT_EQ(forward_of([&] { rows.matmul(columns); }), 2 * 8 * (2 * 3 + 5 * 4));
  EXPECT_EQ(step_of([&] { return torch::linear(rows, trained({16, 8})).to_padded_tensor(0); }),
            (Flops{.forward = 2L * 7 * 8 * 16, .backward = 4L * 7 * 8 * 16}));
}

TEST(Operators, FusedEncoderLayer) {
  const torch::NoGradGuard no_grad;
  const Tensor input = randn({2, 6, 8}), in = randn({24, 8}), out = randn({8, 8}), bias = randn({8});
  const std::int64_t attention = 2 * 12 * 4 * 8 * 8 + 2 * 2 * 6 * 6 * (8 + 8);
  EXPECT_EQ(
      forward_of([&] { torch::_native_multi_head_attention(input, input, input, 8, 2, in, randn({24}), out, bias); }),
      attention);
  EXPECT_EQ(forward_of([&] {
              torch::_transformer_encoder_layer_fwd(input, 8, 2, in, randn({24}), out, bias, false, false, 1e-5, bias,
                                                    bias, bias, bias, randn({32, 8}), randn({32}), randn({8, 32}),
                                                    bias);
            }),
            attention + 2L * 12 * 2 * 8 * 32);
}

TEST(Operators, TheTableNamesRealArguments) {
  std::map<std::string, std::set<std::string>> found;  // by the list of arguments, which related operators share
  for (const tap::Formula& formula : tap::formulas()) {
    for (const auto& op : torch::jit::getAllOperatorsFor(c10::Symbol::aten(formula.op))) {
      std::string left, right;
      std::istringstream(formula.arguments) >> left >> right;
      EXPECT_TRUE(op->schema().argumentIndexWithName(left) && op->schema().argumentIndexWithName(right))
          << op->schema();
      for (const c10::Argument& argument : op->schema().arguments()) found[formula.arguments].insert(argument.name());
    }
  }
  for (const auto& [arguments, names] : found) {
    std::istringstream wanted(arguments);
    for (std::string name; wanted >> name;)
      EXPECT_TRUE(name == "-" || names.contains(name)) << name << " of " << arguments;
  }
}

// Custom operators

Tensor multiply_in_loops(const Tensor& a, const Tensor& b) { return (a.unsqueeze(2) * b.unsqueeze(0)).sum(1); }
Tensor multiply_with_mm(const Tensor& a, const Tensor& b) { return a.mm(b); }

TORCH_LIBRARY(tap_test, library) {
  for (const std::string name : {"kernel", "faulty"}) {
    library.def((name + "(Tensor a, Tensor b) -> Tensor").c_str());
    library.impl(name.c_str(), c10::DispatchKey::CPU, multiply_in_loops);
  }
  library.def("composite", multiply_in_loops);
  library.def("wrapper", multiply_with_mm);
}

Tensor call(const char* op, const Tensor& a = randn({4, 8})) {
  const auto handle = c10::Dispatcher::singleton().findSchemaOrThrow(op, "");
  return handle.typed<Tensor(const Tensor&, const Tensor&)>().call(a, randn({8, 16}));
}

std::int64_t product_formula(c10::ArrayRef<c10::IValue> arguments) {
  return 2 * arguments[0].toTensor().numel() * arguments[1].toTensor().size(1);
}

TEST(CustomOperators, Z5AreNamedUntilTheyHaveAFormula) {
  for (const char* op : {"tap_test::kernel", "tap_test::composite"}) {
    const auto twice = [&] {
      call(op);
      call(op);
    };
    const FlopCount before = count_flops(twice);
    EXPECT_EQ(before.forward, 0);
    EXPECT_EQ(before.uncounted, (Calls{{op, 2}}));
    register_formula(op, product_formula);
    EXPECT_EQ(flops_of(twice), Flops{.forward = 2048});
  }
}

TEST(CustomOperators, CountAsWhatTheyCallAndKeepTheirGradients) {
  const auto forward = [] { return call("tap_test::wrapper", trained({4, 8})); };
  EXPECT_EQ(step_of(forward), (Flops{.forward = 1024, .backward = 1024}));
  register_formula("tap_test::wrapper", [](auto) { return 7; });
  EXPECT_EQ(step_of(forward), (Flops{.forward = 7, .backward = 1024}));
}

TEST(CustomOperators, AFaultyFormulaDoesNotStopTheJob) {
  register_formula("tap_test::faulty", [](auto arguments) { return arguments[0].toInt(); });
  EXPECT_EQ(count_flops([] { call("tap_test::faulty"); }).uncounted, (Calls{{"tap_test::faulty", 1}}));
}

TEST(CustomOperators, AreFoundWhenLoadedDuringAJob) {
  Meter meter;
  torch::Library library(torch::Library::DEF, "tap_test_late", std::nullopt, __FILE__, __LINE__);
  library.def("op", multiply_in_loops);
  meter.close_step();
  call("tap_test_late::op");
  EXPECT_EQ(meter.uncounted(), (Calls{{"tap_test_late::op", 1}}));
}

TEST(CustomOperators, AHeavyOperatorTakesAFormulaToo) {
  register_formula("aten::_fft_c2c", [](auto arguments) { return 5 * arguments[0].toTensor().numel(); });
  EXPECT_EQ(forward_of([] { torch::fft::fft(randn({8}, torch::kComplexFloat)); }), 40);
}

TEST(CustomOperators, AWrongNameIsRefused) {
  using testing::HasSubstr, testing::ThrowsMessage;
  EXPECT_THAT([] { register_formula("tap_test::kernal", product_formula); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("tap_test::kernel")));
  EXPECT_THAT([] { register_formula("aten::mm", product_formula); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("built-in")));
}

}  // namespace
}  // namespace apex_hooks::tap_test
