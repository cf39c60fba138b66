#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <cerrno>
#include <limits>
#include <system_error>

#include "base/storage/files.h"
#include "base/storage/folder_lock.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using ::testing::ElementsAre;
using testing::error_of;
using ::testing::HasSubstr;

TEST(Files, WritesListsReplacesAndRemoves) {
  const testing::Scratch scratch;
  storage::Files& files = storage::real_files();
  files.make_folders(scratch.path("a/b"));
  const auto writer = files.create(scratch.path("a/z"));
  writer->append("one", 3);
  writer->append("two", 3);
  writer->sync();
  const Bytes before = files.map(scratch.path("a/z"));
  files.replace(scratch.path("a/z"), "");
  EXPECT_EQ(before.text(), "onetwo");
  EXPECT_TRUE(files.map(scratch.path("a/z")).empty());
  files.rename(scratch.path("a"), scratch.path("c"));
  EXPECT_THAT(files.list(scratch.path("c")), ElementsAre("b", "z"));
  files.remove(scratch.path("c"));
  files.remove(scratch.path("c"));
  EXPECT_FALSE(files.exists(scratch.path("c")));
  EXPECT_TRUE(files.list(scratch.path("c")).empty());
}

TEST(Files, FailuresNameThePath) {
  const testing::Scratch scratch;
  const std::string missing = scratch.path("no/file");
  EXPECT_THAT(error_of([&] { storage::real_files().map(missing); }),
              HasSubstr(missing + ": error: cannot open it"));
  EXPECT_THAT(error_of([&] { storage::real_files().create(missing); }), HasSubstr(missing));
  ASSERT_EQ(mkfifo(scratch.path("pipe").c_str(), 0600), 0);
  EXPECT_THAT(error_of([&] { storage::real_files().map(scratch.path("pipe")); }),
              HasSubstr("not a regular file"));
}

TEST(Files, AFullDiskIsToldByItsCodeAndNotByItsWords) {
  const auto disk_is_full = [](int code, const std::string& action) {
    errno = code;
    return os_failure(action, "file").disk_is_full();
  };
  EXPECT_TRUE(disk_is_full(ENOSPC, "write"));
  EXPECT_TRUE(disk_is_full(EDQUOT, "write"));
  EXPECT_FALSE(disk_is_full(EIO, std::generic_category().message(ENOSPC)));
}

TEST(Replacement, IsNeverMoreReadableThanTheOldFileAndLeavesNoDraft) {
  const testing::Scratch scratch;
  storage::Files& files = storage::real_files();
  const std::string path = scratch.write("file", "old");
  ASSERT_EQ(chmod(path.c_str(), 0400), 0);
  for (const bool committed : {false, true}) {
    {
      storage::Replacement replacement(files, path);
      replacement.create()->append("new", 3);
      EXPECT_EQ(files.access_of(replacement.draft()).value_or(storage::FileAccess{}).mode, 0400);
      if (committed) replacement.commit();
    }
    EXPECT_EQ(scratch.read("file"), committed ? "new" : "old");
    EXPECT_EQ(files.access_of(path).value_or(storage::FileAccess{}).mode, 0400);
    EXPECT_THAT(files.list(scratch.path()), ElementsAre("file"));
  }
}

TEST(FolderLock, KeepsOthersOutAndKnowsWhenItsFolderHasGone) {
  const testing::Scratch scratch;
  const std::string folder = scratch.path("a/b");
  const storage::FolderLock::Options options{{}, "it is in use", "--out"};
  std::optional<storage::FolderLock> first(std::in_place, folder, options);
  EXPECT_THAT(error_of([&] { const storage::FolderLock refused(folder, options); }),
              HasSubstr("it is in use"));
  storage::real_files().rename(folder, scratch.path("moved"));
  {
    const storage::FolderLock second(folder, options);
    EXPECT_FALSE(first->is_held());
    first.reset();
    EXPECT_TRUE(second.is_held());
  }
  EXPECT_TRUE(storage::real_files().list(folder).empty());
}

}  // namespace
}  // namespace lockstep
