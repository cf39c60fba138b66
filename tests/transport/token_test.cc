#include "transport/tls/token.h"

#include <gtest/gtest.h>

#include <array>

#include "base/storage/descriptor.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

TEST(Token, ComesBackFromAFileOrAPipe) {
  const std::string text = tls::Token::generate().text();
  EXPECT_NE(text, tls::Token::generate().text());
  const testing::Scratch scratch;
  EXPECT_EQ(tls::Token::from_file(scratch.write("token", text + "\r\n")).text(), text);

  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const storage::Descriptor reading(ends[0]);
  ASSERT_GT(write(storage::Descriptor(ends[1]).get(), text.data(), text.size()), 0);
  EXPECT_EQ(tls::Token::from_file("/dev/fd/" + std::to_string(reading.get())).text(), text);
}

TEST(Token, AnythingElseIsBadInputThatNamesTheFile) {
  const testing::Scratch scratch;
  for (const std::string& path :
       {scratch.path("missing"), scratch.path(), scratch.write("empty", ""), scratch.write("short", "secret"),
        scratch.write("prose", "more than one word in it"),
        scratch.write("long", std::string(100000, 'a'))}) {
    try {
      tls::Token::from_file(path);
      ADD_FAILURE() << path;
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), Error::Kind::kBadInput);
      EXPECT_EQ(error.where().file, path);
    }
  }
}

// Workers hold a job's token through a restart of the coordinator, which must come to the same one.
TEST(Token, ADerivedOneIsAlwaysTheSame) {
  const tls::Token derived =
      tls::Token::from_text("correct-horse-battery-staple", {}).derive("job-7", "salt");
  EXPECT_EQ(derived.name(), "job-7");
  EXPECT_EQ(derived.text(), "026a98121151374ef3cad6c7ddb0d21817e749c2c237ef3f699c7262afcac5ef");
}

}  // namespace
}  // namespace lockstep
