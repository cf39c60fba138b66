#include <gtest/gtest.h>

#include <filesystem>

#include "base/storage/files.h"
#include "tests/fuzz/targets.h"
#include "tests/simulator/dice.h"

namespace lockstep::fuzz {
namespace {

std::string mutated(const std::vector<std::string>& seeds, sim::Dice& dice) {
  std::string input = seeds[dice.below(seeds.size())];
  for (std::uint64_t left = dice.between(1, 3); left > 0 && !input.empty(); --left) {
    const std::size_t at = dice.below(input.size());
    const std::size_t size = dice.between(1, 16);
    const std::string& other = seeds[dice.below(seeds.size())];
    const std::size_t from = dice.below(other.size());
    const std::uint64_t way = dice.below(8);
    if (way < 3) input[at] = static_cast<char>(input[at] ^ (1 << dice.below(8)));
    if (way == 3) input[at] = static_cast<char>(dice.pick({0, 1, 0x7f, 0x80, 0xff}));
    if (way == 4) input.erase(at, size);
    if (way == 5) input.insert(at, other, from, size);
    if (way == 6) input.replace(at, size, other, from, size);
    if (way == 7) input += other;
  }
  return input;
}

// Blind and seeded, so that it is quick and needs no instrumented build; `./dev fuzz` goes deeper.
void fuzz(const Target& target, std::size_t rounds) {
  const std::vector<std::string> seeds = target.seeds();
  sim::Dice dice(1);
  std::size_t taken = 0;
  for (std::size_t round = 0; round < rounds; ++round) {
    const std::string input = round < seeds.size() ? seeds[round] : mutated(seeds, dice);
    ASSERT_NO_THROW(taken += target.run(input) ? 1 : 0) << ::testing::PrintToString(input);
  }
  EXPECT_GT(taken, rounds / 50) << "too few inputs get past the first checks";
  EXPECT_LT(taken, rounds);
}

TEST(Fuzz, TheDecoderRefusesOrRoundTrips) { fuzz(message_target(), 20000); }
TEST(Fuzz, AControlFrameIsRefusedOrRoundTrips) { fuzz(control_target(), 5000); }
TEST(Fuzz, TheJobParserRefusesOrRoundTrips) { fuzz(job_target(), 5000); }
TEST(Fuzz, TheActorsOutliveLies) { fuzz(cluster_target(), 100); }

TEST(Fuzz, WhatOnceBrokeATargetNoLongerDoes) {
  const std::vector<Target> targets = all_targets();
  for (const std::filesystem::path& path :
       std::filesystem::directory_iterator(LOCKSTEP_SOURCE "/tests/fuzz/found")) {
    const auto target = std::ranges::find(targets, path.extension().string().substr(1), &Target::name);
    ASSERT_NE(target, targets.end()) << path;
    EXPECT_NO_THROW(target->run(storage::real_files().map(path).text())) << path;
  }
}

}  // namespace
}  // namespace lockstep::fuzz
