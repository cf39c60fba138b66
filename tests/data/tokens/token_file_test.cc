#include <zstd.h>

#include "tests/data/fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

std::vector<float> some_ids() {
  std::vector<float> ids;
  ids.reserve(41);
  for (int i = 0; i < 41; ++i) ids.push_back(static_cast<float>(i * 7919 % 1000));
  return ids;
}

template <class T>
std::string stored_as(const std::vector<float>& ids) {
  const std::vector<T> values(ids.begin(), ids.end());
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string numpy_header(const std::string& type, const std::string& shape = "41,") {
  std::string text = "{'descr': '" + type + "', 'fortran_order': False, 'shape': (" + shape + "), }";
  text.resize(117, ' ');
  return std::string("\x93NUMPY\1\0v\0", 10) + text + "\n";
}

std::string llmc_header(std::uint32_t mark, std::uint32_t count = 41) {
  const std::array<std::uint32_t, 256> words{mark, 1, count};
  return {reinterpret_cast<const char*>(words.data()), sizeof words};
}

class TokenFile : public DataTest {
 protected:
  Dataset tokens(const std::string& name, const std::string& content, DataSpec spec = {}) const {
    spec.train = {scratch_.write(name, content)};
    spec.format = spec.format.value_or("text");
    spec.context = 8;
    spec.is_for_language_model = true;
    return data::loading::load_dataset(spec);
  }

  std::string why_not(const std::string& name, const std::string& content, const DataSpec& spec = {}) const {
    return error_of([&] { tokens(name, content, spec); });
  }
};

TEST_F(TokenFile, EveryLayoutGivesTheSameSamples) {
  const std::vector<float> ids = some_ids();
  const std::string narrow = stored_as<std::uint16_t>(ids);
  std::string packed(200, '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), narrow.data(), narrow.size(), 1));
  for (const auto& [name, content] : std::vector<std::pair<std::string, std::string>>{
           {"nano.bin", narrow},
           {"no_ending", narrow},
           {"nano.bin.zst", packed},
           {"gpt2.bin", llmc_header(20240520) + narrow},
           {"llama3.bin", llmc_header(20240801) + stored_as<std::uint32_t>(ids)},
           {"short.npy", numpy_header("<u2") + narrow},
           {"long.NPY", numpy_header("<i8", "1, 41") + stored_as<std::int64_t>(ids)}}) {
    const Dataset dataset = tokens(name, content);
    const Batch batch = read_all(*dataset.train);
    EXPECT_EQ(to_vector(batch.numbers), std::vector(ids.begin(), ids.end() - 1)) << name;
    EXPECT_EQ(to_vector(batch.labels), std::vector(ids.begin() + 1, ids.end())) << name;
    EXPECT_EQ(dataset.schema.task().vocabulary, 1024) << name;
  }
}

TEST_F(TokenFile, IdsOf32BitsAreNeverReadAs16InSilence) {
  std::vector<float> ids = some_ids();
  ids[1] = 128'000;
  const std::string wide = stored_as<std::uint32_t>(ids);
  EXPECT_THAT(why_not("a.bin", wide), HasSubstr("its ids seem to have 32 bits each"));
  for (const DataSpec& spec : {DataSpec{.token_files = {TokenType::kU32}}, DataSpec{.vocabulary = 128'256}})
    EXPECT_EQ(read_all(*tokens("a.bin", wide, spec).train).labels[0], 128'000);
}

TEST_F(TokenFile, WhatIsWrongWithOneIsNamed) {
  const std::string narrow = stored_as<std::uint16_t>(some_ids());
  EXPECT_THAT(why_not("a.bin", narrow, {.vocabulary = 900}),
              HasSubstr("a.bin: error: token 2 has the id 919, and ids must be from 0 to 899"));
  EXPECT_THAT(why_not("a.bin", narrow + "x"), HasSubstr("it ends in the middle of an id"));
  EXPECT_THAT(why_not("a.bin", llmc_header(20240520, 50) + narrow),
              HasSubstr("promises 50 tokens, and it has 41"));
  EXPECT_THAT(why_not("a.npy", numpy_header("<f4") + narrow), HasSubstr("not an array of whole numbers"));
  EXPECT_THAT(why_not("a.npy", numpy_header("<i2", "1,") + "\x9C\xFF"), HasSubstr("has the id -100"));
  EXPECT_THAT(why_not("a.bin", "PK\x03\x04 as torch.save() writes"), HasSubstr("it is a zip archive"));
  EXPECT_THAT(why_not("a.bin", narrow.substr(0, 16)), HasSubstr("the training text has 8 tokens"));
  EXPECT_THAT(why_not("a.bin", narrow, {.test = {scratch_.write("b.txt", "words")}}),
              HasSubstr("b.txt: error: it seems to be plain text"));
  EXPECT_THAT(why_not("a.txt", "some plain words", {.vocabulary = 900}), HasSubstr("has no tokenizer"));
}

TEST_F(TokenFile, IsReadAsBytesWhereTheJobSaysText) {
  const std::string narrow = stored_as<std::uint16_t>(some_ids());
  EXPECT_FALSE(tokens("a.bin", narrow, {.origins = {{"data.format", {"job.toml"}}}}).schema.is_of_tokens());
  EXPECT_FALSE(tokens("a.bin", narrow, {.edition = kFirstEdition}).schema.is_of_tokens());
}

}  // namespace
}  // namespace lockstep::testing
