#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <set>

#include "store/model_file/model_file.h"
#include "tests/store/fixture.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

TEST_F(StoreTest, AModelFileHoldsTheWeightsThatWereTrained) {
  model_bytes(save(trained(3), 2));
  const model_file::StoredWeights model = read_weights(scratch_.path("model"));
  const Shards one = trained(1);
  for (const Parameter& parameter : layout_.parameters) {
    EXPECT_TRUE(std::ranges::equal(model.dense().slice(parameter.offset, parameter.size),
                                   one[0]->dense_weights({parameter.offset, parameter.size})));
  }
  std::set<std::uint64_t> ids;
  for (const std::uint64_t step : {0, 1}) std::ranges::copy(ids_of_step(step), std::inserter(ids, ids.end()));
  const auto stored_ids = Array<std::uint64_t>::allocate(model.tables[1].size());
  std::vector<float> rows(stored_ids.size() * layout_.tables[1].width);
  model_file::StoredTable::Reader(model.tables[1]).read(stored_ids.span(), rows.data());
  ASSERT_TRUE(std::ranges::equal(stored_ids, ids));
  EXPECT_TRUE(std::ranges::equal(rows, one[0]->rows(1, stored_ids)));
  std::vector<float> found(rows.size());
  model.tables[1].read(stored_ids.span(), found.data());
  EXPECT_EQ(found, rows);
  EXPECT_TRUE(model.tables[1].contains(UINT64_MAX));
  EXPECT_FALSE(model.tables[1].contains(1000));
}

TEST_F(StoreTest, AnyChangedByteOfAModelIsFound) {
  const std::string sound = model_bytes(save(trained(1), 1));
  // A change in the checksum's own name leaves the model as it was, but without one.
  const size_t name = sound.find(checkpoint::kChecksumKey);
  for (size_t at = 0; at < sound.size(); at += at < 200 ? 1 : 97) {
    if (at >= name && at < name + std::strlen(checkpoint::kChecksumKey)) continue;
    std::string changed = sound;
    changed[at] ^= 1;
    EXPECT_NE(error_of_model(changed), "no error") << at;
  }
}

std::string without_checksum(const std::string& model) { return replaced(model, ".checksum", ".unsummed"); }

TEST_F(StoreTest, BadModelFilesAreNamed) {
  const std::string sound = without_checksum(model_bytes(save(trained(1), 1)));
  EXPECT_EQ(error_of_model(sound), "no error");
  for (const size_t size : {size_t{0}, size_t{7}, size_t{100}, sound.size() / 2, sound.size() - 1})
    expect_words(error_of_model(sound.substr(0, size)), "changed: error: the file is damaged");
  expect_words(error_of_model(replaced(sound, R"(version":"2")", R"(version":"9")")), "use a newer Lockstep");
  expect_words(error_of_model(replaced(sound, "deep.rows", "deep.cows")), "lacks the tensor \"deep.rows\"");
  expect_words(error_of_model(replaced(sound, "[3,152]", "[152,3]")), "is not F32 of shape [3, 152]");
  expect_words(error_of_model(replaced(sound, std::string(8, '\xff'), std::string(8, '\0'))),
               "does not ascend");
  expect_words(error_of_model(scratch_.read("checkpoints/step-1/shard-0.safetensors")), "not a model file");
  expect_words(error_of([&] { read_weights(scratch_.path("none")); }), "there is no such file");
}

// Changes a few bytes of the header, or makes one of its numbers extreme.
std::string mutated(const std::string& file, unsigned seed) {
  constexpr std::string_view kLetters = "0123456789\"\\{}[],:-e.\xff";
  constexpr std::array kNumbers{
      "0", "-1", "1e300", "4294967296", "4611686018427387904", "18446744073709551615", "null"};
  std::mt19937 random(seed);
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  std::string header = file.substr(sizeof length, length);
  const std::string data = file.substr(sizeof length + length);
  for (size_t changes = 1 + random() % 2; changes > 0; --changes) {
    const size_t at = random() % header.size();
    const size_t digit = header.find_first_of("0123456789", at);
    if (seed % 2 == 0 || digit == std::string::npos) {
      header[at] = kLetters[random() % kLetters.size()];
    } else {
      header.replace(digit, header.find_first_not_of("0123456789", digit) - digit,
                     kNumbers[random() % kNumbers.size()]);
    }
  }
  header.resize(round_up(header.size(), sizeof length), ' ');
  length = seed % 50 == 0 ? std::uint64_t{random()} << (random() % 33) : header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

// Any exception but an Error fails the test.
TEST_F(StoreTest, AMutatedHeaderIsReadOrRefused) {
  const checkpoint::Checkpoint checkpoint = save(trained(1), 1);
  const std::string model = without_checksum(model_bytes(checkpoint));
  const std::string shard_name = "checkpoints/step-1/shard-0.safetensors";
  const std::string shard = scratch_.read(shard_name);
  size_t refused = 0;
  for (unsigned seed = 0; seed < 1000; ++seed) {
    scratch_.write(shard_name, mutated(shard, seed));
    for (const std::string& message :
         {error_of_model(mutated(model, seed)), error_of([&] { restored(1, checkpoint.folder); })}) {
      refused += message == "no error" ? 0 : 1;
      EXPECT_TRUE(message == "no error" || message.starts_with(scratch_.path())) << seed << ": " << message;
    }
  }
  EXPECT_GT(refused, 1500);
}

}  // namespace
}  // namespace lockstep
