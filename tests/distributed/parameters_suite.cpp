// Counting and verifying sharded parameters, on every Group.
#include <gmock/gmock.h>

#include "tests/distributed/census.h"
#include "tests/distributed/ranks.h"

namespace apex_hooks::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

// One layer of a decoder 32 wide with a gated MLP of 64, its matrices cut in `parts`: 10,304 parameters in all.
void add_layer(std::vector<Holding>& holdings, int layer, int parts = 1, int part = 0) {
  const std::string prefix = "layers." + std::to_string(layer) + ".";
  const int values = (10 * layer) + part;
  for (const char* name : {"q", "k", "v", "o"})
    holdings.push_back(tensor(prefix + name + ".matrix", {32 / parts, 32}, values));
  for (const char* name : {"gate", "up", "down"})
    holdings.push_back(tensor(prefix + name + ".matrix", {64 / parts, 32}, values));
  for (const char* name : {"norm1", "norm2"}) holdings.push_back(tensor(prefix + name, {32}));
}

TEST(Count, P2AFlatBufferCountsWithoutItsPadding) {
  in_assembly(4, [](Assembly& assembly) {
    const std::vector holdings = {tensor("flat", {5}, assembly.rank()), tensor("a", {0}), tensor("b", {0})};
    const Census whole(assembly, Layout().flat("flat", "data", 17), holdings);
    EXPECT_EQ(whole.job.counts.total, 17);
    EXPECT_EQ(whole.job.least.elements, 2);
    EXPECT_EQ(whole.job.most.elements, 5);
    EXPECT_EQ(whole.findings(), "");

    const Census members(assembly, Layout().flat("flat", "data", {{"a", 10}, {"b", 7}}), holdings);
    EXPECT_THAT(members.job.top_modules, ElementsAre(Pair("a", 10), Pair("b", 7)));
    EXPECT_THAT(Census(assembly, Layout().flat("flat", "data", 23), holdings).findings(), HasSubstr("by 3 elements"));
  });
}

TEST(Count, P3TensorAndDataParallel) {
  in_assembly(4, [](Assembly& assembly) {
    const int part = assembly.rank() % 2;
    std::vector holdings = {tensor("embedding.matrix", {50, 32}, part), tensor("head.matrix", {50, 32}, part),
                            tensor("norm", {32})};
    for (const int layer : {0, 1}) add_layer(holdings, layer, 2, part);
    const Census census(assembly, Layout({{"data", 2}, {"tensor", 2}}).split("*.matrix", "tensor"), holdings);
    EXPECT_EQ(census.job.counts, (ParameterCounts{27040, 27040, 27040, 0}));
    EXPECT_EQ(census.job.most.elements, 13600);
    EXPECT_EQ(census.job.least.bytes, 4 * 13600);
    EXPECT_THAT(census.job.top_modules,
                ElementsAre(Pair("embedding", 3200), Pair("head", 3200), Pair("norm", 32), Pair("layers", 2 * 10304)));
    EXPECT_EQ(census.findings(), "");
  });
}

TEST(Count, P4ATieBetweenStagesCountsOnceAndIsVerified) {
  in_assembly(2, [](Assembly& assembly) {
    const auto census = [&](const std::string& second_name, std::uint64_t second_values) {
      std::vector holdings = {tensor("embedding", {100, 32}, 5)};
      if (assembly.rank() == 1) holdings = {tensor("norm", {32}), tensor(second_name, {100, 32}, second_values)};
      add_layer(holdings, assembly.rank());
      return Census(assembly, Layout({{"pipeline", 2}}).tie(second_name, "embedding"), holdings);
    };
    for (const char* name : {"head", "embedding"}) {
      const Census tied = census(name, 5);
      EXPECT_EQ(tied.job.counts.total, 23840);
      EXPECT_EQ(tied.job.least.elements, 13504);
      EXPECT_EQ(tied.job.most.elements, 13536);
      EXPECT_EQ(tied.findings(), "");
    }
    EXPECT_THAT(census("head", 6).replicas, AllOf(HasSubstr("tied weight embedding"), HasSubstr("rank 1 on n0")));
  });
}

TEST(Count, P5PackedWeightsCountTheirValues) {
  in_assembly(1, [](Assembly& assembly) {
    for (const auto& [dtype, elements] : {std::pair("uint8", 2048), std::pair("int32", 512)}) {
      const Holding packed{.name = "w", .shape = {elements}, .dtype = dtype, .elements = elements, .bytes = 2048};
      const Census census(assembly, Layout().packed("w", 4), {packed});
      EXPECT_EQ(census.job.counts.total, 4096);
      EXPECT_EQ(census.job.most.bytes, 2048);
    }
  });
}

TEST(Count, ATrillionParametersOnTheMetaDevice) {
  in_assembly(2, [](Assembly& assembly) {
    Holding experts = tensor("experts." + std::to_string(assembly.rank()), {500'000, 1'000'001});
    experts.fingerprint.reset();
    const Census census(assembly, Layout({{"expert", 2}}).split("experts.*", "expert"), {experts},
                        {{"experts.*", 1, 2}});
    EXPECT_EQ(census.job.counts,
              (ParameterCounts{1'000'001'000'000, 1'000'001'000'000, 500'000'500'000, 500'000'500'000}));
    EXPECT_EQ(census.findings(), "");
  });
}

TEST(Replicas, S1ADifferentNumberOfTensorsNamesTheRank) {
  in_assembly(3, [](Assembly& assembly) {
    const auto replicas = [&](int layers_on_rank_2) {
      std::vector<Holding> holdings;
      for (int i = 0; i < (assembly.rank() == 2 ? layers_on_rank_2 : 2); ++i) {
        holdings.push_back(tensor(std::to_string(i) + ".weight", {4, 4}));
        holdings.push_back(tensor(std::to_string(i) + ".bias", {4}));
      }
      return Census(assembly, {}, holdings).replicas;
    };
    EXPECT_EQ(replicas(2), "");
    EXPECT_THAT(replicas(3),
                AllOf(HasSubstr("where:    rank 2 on n0"), HasSubstr("4 tensors of 40 elements, as on ranks 0-1"),
                      HasSubstr("6 tensors of 60 elements, with 2.bias")));
    EXPECT_THAT(replicas(0),
                AllOf(HasSubstr("where:    rank 2 on n0"), HasSubstr("0 tensors of 0 elements, without 0.bias")));
  });
}

TEST(Replicas, S2EachPropertyIsNamedWithBothValues) {
  in_assembly(2, [](Assembly& assembly) {
    const auto replicas = [&](const std::function<void(Holding&)>& change) {
      Holding w = tensor("w", {8, 4});
      w.dtype = "float16";
      if (assembly.rank() == 1) change(w);
      return Census(assembly, {}, {w}).replicas;
    };
    const auto says = [](const char* property, const char* usual, const char* odd) {
      return AllOf(HasSubstr(std::string("of w differ in ") + property), HasSubstr(std::string("expected: ") + usual),
                   HasSubstr(std::string("got:      ") + odd), HasSubstr("where:    rank 1"));
    };
    EXPECT_THAT(replicas([](Holding& w) { w.shape = {4, 8}; }), says("shape", "[8, 4]", "[4, 8]"));
    EXPECT_THAT(replicas([](Holding& w) { w.dtype = "bfloat16"; }), says("dtype", "float16", "bfloat16"));
    EXPECT_THAT(replicas([](Holding& w) { w.trainable = false; }), says("requires_grad", "true", "false"));
  });
}

TEST(Replicas, AnUndeclaredSplitFailsWithEveryFix) {
  in_assembly(2, [](Assembly& assembly) {
    EXPECT_THAT(Census(assembly, Layout({{"tensor", 2}}), {tensor("w", {4, 4}, assembly.rank())}).replicas,
                AllOf(HasSubstr("of w differ in their values"), HasSubstr("broadcast"), HasSubstr("Layout::split"),
                      HasSubstr("--apex-group self")));
  });
}

TEST(Replicas, RankZeroCanBeTheOddOne) {
  in_assembly(7, [](Assembly& assembly) {
    const Holding w = tensor("w", {4}, assembly.rank() % 5 == 0 ? 1 : 2);
    EXPECT_THAT(Census(assembly, {}, {tensor("same", {4}), w}).replicas, HasSubstr("where:    ranks 0,5 on n0, n1"));
  });
}

TEST(Declarations, IdenticalShardsWarnUnlessConstant) {
  in_assembly(2, [](Assembly& assembly) {
    Holding copy = tensor("ffn.router", {4}, 7);
    const auto shards = [&] {
      return Census(assembly, Layout({{"tensor", 2}}).split("ffn.*", "tensor"),
                    {tensor("ffn.up", {4}, assembly.rank()), copy})
          .shards;
    };
    EXPECT_THAT(shards(), HasSubstr("the shards of ffn.router are identical on all 2 ranks along 'tensor'"));
    copy.constant = true;
    EXPECT_EQ(shards(), "");
  });
}

TEST(Declarations, IdenticalShardsAreFoundBehindThousandsOfNumberedNames) {
  in_assembly(2, [](Assembly& assembly) {
    constexpr int kNumbered = 3'000;
    std::vector<Holding> holdings(kNumbered + 1, tensor("ffn.router", {4}, 7));
    for (int i = 0; i < kNumbered; ++i)
      holdings[i] = tensor("ffn.expert" + std::to_string(i), {4}, i + assembly.rank());
    EXPECT_THAT(Census(assembly, Layout({{"tensor", 2}}).split("ffn.*", "tensor"), holdings).shards,
                HasSubstr("the shards of ffn.router are identical"));
  });
}

TEST(Declarations, AGlobMustMatchOnSomeRank) {
  in_assembly(2, [](Assembly& assembly) {
    const Holding own = tensor(assembly.rank() == 0 ? "embedding.weight" : "blocks.0.ffn.weight", {4});
    const auto globs = [&](const char* glob) {
      return Census(assembly, Layout({{"pipeline", 2}}).split(glob, "tensor"), {own}).globs;
    };
    EXPECT_EQ(globs("blocks.*.ffn.weight"), "");
    EXPECT_THAT(globs("block.*.ffn.weight"), AllOf(HasSubstr("'block.*.ffn.weight' matches no parameter"),
                                                   HasSubstr("nearest names are blocks.0.ffn.weight")));
  });
}

}  // namespace
}  // namespace apex_hooks::testing
