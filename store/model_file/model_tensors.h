#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "store/model_file/model_file.h"
#include "store/model_file/weight_files.h"

// The tensors that hold weights, in a model's files and in a delta.
namespace lockstep::model_file {

inline constexpr const char* kDescriptionKey = "lockstep.model";
inline constexpr const char* kRowTypeKey = "lockstep.rows";  // Absent for f32.

// With its id and its scale.
std::size_t bytes_of_row(RowType model, std::size_t width);

RowType row_type_of(const WeightFiles& stored);
StoredTable read_table(storage::Files& files, const WeightFiles& stored, const TableSpec& table,
                       RowType model);

// What one file holds.
struct FilePlan {
  struct Rows {
    std::size_t table = 0;
    std::size_t count = 0;
    std::string ending;
    const std::uint64_t* chosen = nullptr;  // Their ids. Without it, they are the table's next.
  };

  std::vector<Rows> tables;
  std::vector<const Parameter*> parameters;
  std::vector<std::pair<std::string, std::span<const std::uint64_t>>> id_lists;
  std::uint64_t bytes = 0;
};

// Writes a model's files, one after the other, in flat memory.
class TensorWriter {
 public:
  TensorWriter(storage::Files& files, const StoredWeights& model);

  NumberedFile write(const FilePlan& plan, const storage::Replacement& file,
                     const checkpoint::Metadata& metadata);

 private:
  enum class Content : std::uint8_t { kIds, kScales, kRows };

  void append(checkpoint::SafetensorsWriter& writer, const FilePlan::Rows& rows, Content content);
  void append(checkpoint::SafetensorsWriter& writer, const Parameter& parameter);

  storage::Files& files_;
  const StoredWeights& model_;
  std::vector<StoredTable::Reader> readers_;  // For each table, one for each content.
};

}  // namespace lockstep::model_file
