#include "store/checkpoint/publish.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using ::testing::ElementsAre;

class Publishing : public ::testing::Test {
 protected:
  checkpoint::Publication draft(const std::string& part, const std::string& subfolder = {}) const {
    scratch_.write("draft/" + part, "weights");
    return {scratch_.path("draft"), {part.substr(0, part.find('/'))},
            scratch_.path("out"),   subfolder,
            "manifest.json",        "new"};
  }

  testing::Scratch scratch_;
  storage::Files& files_ = storage::real_files();
};

TEST_F(Publishing, JoinsFilesThatItDidNotWriteAndLeavesThem) {
  scratch_.write("out/notes", "");
  checkpoint::publish(files_, draft("shard-0.safetensors"));
  EXPECT_THAT(files_.list(scratch_.path("out")),
              ElementsAre("manifest.json", "notes", "shard-0.safetensors"));
  checkpoint::unpublish(files_, scratch_.path("out"), "manifest.json");
  EXPECT_THAT(files_.list(scratch_.path("out")), ElementsAre("notes"));
}

TEST_F(Publishing, ReplacesAManifestOnlyOnceAllItsPartsAreThereAndKeepsItsAccess) {
  const std::string manifest = scratch_.write("out/manifest.json", "old");
  std::filesystem::permissions(manifest, std::filesystem::perms::owner_read);
  checkpoint::Publication lacking = draft("0/shard-0.safetensors", "first");
  lacking.parts.emplace_back("1");
  EXPECT_THROW(checkpoint::publish(files_, lacking), Error);
  EXPECT_EQ(scratch_.read("out/manifest.json"), "old");

  checkpoint::publish(files_, draft("0/shard-0.safetensors", "second"));
  EXPECT_EQ(scratch_.read("out/manifest.json"), "new");
  EXPECT_EQ(scratch_.read("out/second/0/shard-0.safetensors"), "weights");
  EXPECT_EQ(std::filesystem::status(manifest).permissions(), std::filesystem::perms::owner_read);
}

TEST_F(Publishing, MakesNoRoomForAManifestThatCannotBeWritten) {
  const checkpoint::Publication publication = draft("shard-0.safetensors");
  files_.remove(publication.draft);
  bool made_room = false;
  EXPECT_THROW(checkpoint::publish(files_, publication, [&] { made_room = true; }), Error);
  EXPECT_FALSE(made_room);
}

}  // namespace
}  // namespace lockstep
