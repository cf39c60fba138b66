#include <zstd.h>

#include <set>

#include "data/sampling/sample_order.h"
#include "tests/data/fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using namespace std::string_literals;

using Text = DataTest;

DataSpec text_of(std::uint64_t context, double holdout = 0) {
  return {.holdout = holdout, .format = "text", .context = context};
}

// kNoLabel is shown as "_".
std::string spelled(const Array<float>& bytes) {
  std::string text;
  for (const float byte : bytes) text += byte == kNoLabel ? '_' : static_cast<char>(static_cast<int>(byte));
  return text;
}

TEST_F(Text, FilesAreJoinedAndEveryByteButTheFirstIsALabel) {
  std::string packed(100, '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), "\xFF\r\nfg", 5, 1));
  DataSpec spec = text_of(4);
  spec.train = {scratch_.write("a", "{\"b\0c"s), scratch_.write("empty", ""),
                scratch_.write("b.zst", packed)};
  spec.test = {scratch_.write("test", "xyz")};
  const Dataset dataset = data::loading::load_dataset(spec);
  const Batch batch = read_all(*open_samples(dataset.train->locator()));
  EXPECT_EQ(spelled(batch.numbers).substr(0, 10), "{\"b\0c\xFF\r\nfg"s);
  EXPECT_EQ(spelled(batch.labels), "\"b\0c\xFF\r\nfg___"s);
  EXPECT_EQ(spelled(read_all(*dataset.test).labels), "yz__");
  EXPECT_EQ(dataset.schema.task().classes.at(255).count, 1U);
  EXPECT_EQ(dataset.schema.task().classes.at('x').count, 0U);
  EXPECT_THAT(dataset.warnings, ElementsAre(HasSubstr("empty: the file is empty")));

  const Schema stored = Schema::from_json(dataset.schema.to_json(), {});
  EXPECT_EQ(stored.number_features(), 4U);
  EXPECT_EQ(spelled(read_all(*data::loading::load_for_model(stored, spec.test, Labels::kRequired)).labels),
            "yz__");
}

TEST_F(Text, EachEpochCoversTheTextFromAnotherOffset) {
  const std::string letters = "abcdefghijklmnopqrstuvwx";
  const Dataset dataset = load(letters, text_of(4));
  const data::sampling::SampleOrder order{dataset.train->size(), 7};
  std::set<std::string> windows;
  for (std::uint64_t epoch = 0; epoch < 40; ++epoch) {
    const Batch batch =
        dataset.train->read_for_training(order.at(epoch, 0, order.samples), order.turn(epoch));
    std::string seen = spelled(batch.numbers);
    for (std::size_t at = 0; at < seen.size(); ++at) {
      EXPECT_EQ(batch.labels[at], letters[(seen[at] - 'a' + 1) % letters.size()]);
      if (at % 4 == 0) windows.insert(seen.substr(at, 4));
    }
    std::ranges::sort(seen);
    EXPECT_EQ(seen, letters);
  }
  EXPECT_EQ(windows.size(), letters.size());
  EXPECT_EQ((data::sampling::SampleOrder{6, 7, false}.turn(3)), 0U);
}

TEST_F(Text, OneEpochSeesLinesOfAFixedLengthAtEveryPosition) {
  const Dataset dataset = load(lines(2000, [](int) { return "abcdefg"; }), text_of(8));
  const data::sampling::SampleOrder order{dataset.train->size(), 7};
  const Batch batch = dataset.train->read_for_training(order.at(0, 0, order.samples), order.turn(0));
  std::set<float> first_bytes;
  for (std::size_t row = 0; row < batch.size; ++row) first_bytes.insert(batch.numbers[8 * row]);
  EXPECT_EQ(first_bytes.size(), 8U);
}

TEST_F(Text, AHoldoutTakesTheTailOrWholePieces) {
  const Dataset tail = load("0123456789abcdefghij", text_of(3, 0.2));
  EXPECT_EQ(spelled(read_all(*tail.train).labels), "123456789abcdef");
  EXPECT_EQ(spelled(read_all(*tail.test).labels), "hij");

  std::string text;
  for (int piece = 0; piece < 200; ++piece) text.append(4, static_cast<char>(piece));
  DataSpec spec = text_of(1, 0.25);
  spec.split = Split::kRandom;
  const Dataset random = load(text, spec);
  const std::vector<float> held_out = to_vector(read_all(*random.test).labels);
  EXPECT_EQ(held_out.size(), 199U);
  EXPECT_EQ(random.train->size(), 599U);
  EXPECT_LT(held_out.front(), 50);
  for (const float byte : held_out)
    EXPECT_EQ(random.schema.task().classes[static_cast<std::size_t>(byte)].count, 0U);
}

TEST_F(Text, WhatCannotBeLearntFromIsRefused) {
  EXPECT_THAT(refusal("abcd", text_of(4)), HasSubstr("has 4 bytes, and model.context = 4 needs at least 5"));
  EXPECT_THAT(refusal("abcdefgh", text_of(4, 0.5)), HasSubstr("has 4 bytes"));
  EXPECT_THAT(refusal("", text_of(4, 0.5)), HasSubstr("has 0 bytes"));
  EXPECT_THAT(refusal("abcdefgh", text_of(4, 0.01)), HasSubstr("the holdout has 1 byte"));
  EXPECT_THAT(refusal("PK\x03\x04 and more", text_of(4)), HasSubstr("train.csv: error: it is a zip archive"));
  EXPECT_THAT(refusal("\x1F\x8B\x08 cut", text_of(4)), HasSubstr("the compressed file"));
  EXPECT_THAT(refusal("abcdefgh", {.format = "text", .task = TaskKind::kBinary}), HasSubstr("next byte"));
  EXPECT_THAT(refusal("a,y\n1,0\n", {.task = TaskKind::kNextByte}), HasSubstr("needs text"));
}

TEST_F(Text, ADamagedCopyInTheCacheIsRebuilt) {
  const std::string path = load("some words", text_of(3)).train->locator();
  std::string content = scratch_.read(path);
  content.back() = '!';
  scratch_.write(path, content);
  EXPECT_EQ(spelled(read_all(*load("some words", text_of(3)).train).labels), "ome words");
}

TEST_F(Text, SyntheticBytesFollowFromTheByteBefore) {
  const Dataset dataset =
      data::loading::load_dataset({.synthetic = Synthetic::kBytes, .samples = 500, .context = 16});
  const Batch batch = read_all(*dataset.train);
  ASSERT_EQ(batch.labels.size(), 8000U);
  std::set<std::pair<float, float>> pairs;
  for (std::size_t at = 0; at < batch.labels.size(); ++at) pairs.emplace(batch.numbers[at], batch.labels[at]);
  EXPECT_GT(pairs.size(), 1000U);
  EXPECT_LT(pairs.size(), 2500U);  // Uniform bytes would give about 7,500.
}

TEST_F(Text, SyntheticSequencesShowTheirClass) {
  constexpr std::size_t kContext = 32;
  constexpr std::size_t kWidth = 201;
  DataSpec spec{.holdout = 0.5,
                .synthetic = Synthetic::kSequences,
                .samples = 400,
                .context = kContext,
                .vector_width = kWidth};
  const Dataset dataset = data::loading::load_dataset(spec);
  const Batch train = read_all(*dataset.train);
  const Batch test = read_all(*dataset.test);
  ASSERT_EQ(test.numbers.size(), 200 * kContext * kWidth);
  std::vector<std::vector<float>> means(10, std::vector<float>(kWidth));
  for (std::size_t at = 0; at < train.numbers.size(); ++at) {
    const auto label = static_cast<std::size_t>(train.labels[at / (kContext * kWidth)]);
    means.at(label)[at % kWidth] +=
        train.numbers[at] / static_cast<float>(dataset.schema.task().classes[label].count);
  }
  int right = 0;
  for (std::size_t sample = 0; sample < test.size; ++sample) {
    const auto best = std::ranges::max_element(means, {}, [&](const std::vector<float>& mean) {
      float likeness = 0;
      for (std::size_t at = 0; at < kContext * kWidth; ++at)
        likeness += mean[at % kWidth] * test.numbers[sample * kContext * kWidth + at];
      return likeness;
    });
    right += static_cast<float>(best - means.begin()) == test.labels[sample] ? 1 : 0;
  }
  EXPECT_GT(right, 180);

  spec.samples = std::uint64_t{1} << 32U;
  EXPECT_THAT(error_of([&] { data::loading::load_dataset(spec); }), HasSubstr("more than 64 GiB"));
}

}  // namespace
}  // namespace lockstep::testing
