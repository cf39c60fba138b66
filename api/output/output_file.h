#pragma once

#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "base/storage/files.h"

namespace lockstep::output {

// Throws if predictions in `file` would take the place of an input or of a file of the model's run, or would
// join a folder of inputs. `run` and `data` are as the user gave them. A file whose first line ends with
// `header` is an earlier output.
void refuse_to_overwrite(const std::string& file, const std::string& run,
                         const std::vector<std::string>& data, const std::string& header);

// A file that the user named as an output. The old one stays until commit(), unless it is a pipe or a device.
class OutputFile {
 public:
  explicit OutputFile(std::string path);

  std::ostream& stream() { return stream_; }
  // For a writer that opens the file by itself.
  std::string draft() const { return replacement_ ? replacement_->draft() : path_; }
  void commit();

 private:
  std::string path_;
  std::optional<storage::Replacement> replacement_;
  std::ofstream stream_;
};

}  // namespace lockstep::output
