#include "transport/ucx/queue_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "transport/tls/crypto.h"

namespace lockstep::ucx {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSharedMemory = "/dev/shm";
constexpr const char* kFolderPrefix = "/dev/shm/.lockstep-queue-";
// A container often has only 64 MiB there, which NCCL and PyTorch's loaders need too.
constexpr std::uintmax_t kLeftToOthers = std::uintmax_t{32} << 20;

void remove_abandoned_folders() {
  constexpr std::time_t kAbandonedAfterSeconds = 60;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(kSharedMemory, ignored)) {
    struct stat status{};
    if (entry.path().native().starts_with(kFolderPrefix) && lstat(entry.path().c_str(), &status) == 0 &&
        status.st_uid == geteuid() && std::time(nullptr) - status.st_mtime > kAbandonedAfterSeconds)
      fs::remove_all(entry.path(), ignored);
  }
}

}  // namespace

std::string QueueFolder::new_path() { return kFolderPrefix + crypto::hex(crypto::random()).substr(0, 16); }

QueueFolder::QueueFolder(std::string path) : path_(std::move(path)) {
  remove_abandoned_folders();
  std::error_code unknown;
  if (fs::space(kSharedMemory, unknown).available < kLeftToOthers) throw failure("/dev/shm is nearly full");
  if (mkdir(path_.c_str(), S_IRWXU) != 0) throw os_failure("create", path_);
}

QueueFolder::~QueueFolder() { rmdir(path_.c_str()); }

}  // namespace lockstep::ucx
