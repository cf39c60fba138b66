#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/formats/layout.h"
#include "data/schema.h"
#include "data/spec.h"

namespace lockstep::data::schema {

enum class ColumnRole : std::uint8_t {
  kLabel,
  kNumber,
  kCategory,
  kIgnored,
  kBag,
  kWeight,
  kVector,
  // A column of the file may have these roles beside another, as a second Column of its name.
  kGroup,
  kSplit,
  kTime,
  kOrder,  // A time that only orders or splits the rows.
  kCopied,
};

struct Column {
  std::string name;
  ColumnRole role = ColumnRole::kIgnored;
  bool is_open = false;      // Whether its cells decide the role, which until then is a guess.
  bool is_id = false;        // Whether numbers in it are categories.
  bool is_quantity = false;  // Whether the job gives its full name a scaling.
  std::optional<Scaling> scaling;
  std::string left_out_because;
  std::size_t shown_at = 0;  // Its place in reports, which follow the files.
  std::string id_space;      // The column whose ids it shares, if any.
  std::string divider;       // For a bag, as in BagColumn.
  std::string weight_divider;
  std::string sequence;
  ItemKind items = ItemKind::kIds;
  std::size_t length = 0;     // The most items of a sequence, or the width of a vector once it is known.
  bool is_required = false;   // Whether a missing value is a fault.
  std::uint64_t indices = 0;  // Unless it is 0, the values are whole numbers below it.

  const std::string& hashed_as() const { return id_space.empty() ? name : id_space; }
  bool is_feature() const {
    return role == ColumnRole::kNumber || role == ColumnRole::kCategory || role == ColumnRole::kBag ||
           role == ColumnRole::kVector || role == ColumnRole::kTime;
  }
  // All that parsing needs.
  static auto fields(auto& self) {
    return std::tie(self.name, self.role, self.is_open, self.is_id, self.id_space, self.divider,
                    self.weight_divider, self.sequence, self.items, self.length, self.is_required,
                    self.indices);
  }
};

// The names that make a column the label when the job names none.
const std::vector<std::string>& plain_label_names();

// Whether whole numbers in a column of this name are codes, as in "user" and "zip_code".
bool says_code(std::string_view name);

// Whether a list of this name holds times, as in "timestamps" and "history_ts".
bool says_time(std::string_view name);

// The columns of the training files, with all that the job and their names say. They are sorted by name, so
// that their order in a file does not change the model. A folder's key is among them if the job names it, if
// it tells the files apart, or if the `earlier` model, which may be null, reads it.
std::vector<Column> declare_columns(const DataSpec& spec, std::span<const formats::FileLayout> files,
                                    const Schema* earlier);
// Gives each list of tables.shared one space of ids, and returns the lists with the columns' own names.
std::vector<std::vector<std::string>> share_ids(const DataSpec& spec, std::span<Column> columns);
// The columns that a model reads.
std::vector<Column> model_columns(const Schema& schema, bool with_label);
// Its categories, and then its bags.
std::vector<Column> id_columns(const Schema& schema);

// Where a column is among those of its role, as in a RowBlock.
std::size_t slot_of(const std::string& name, ColumnRole role, std::span<const Column> columns);

// Where each column is in `file`; nowhere if it is not read. Throws unless each is there, once.
std::vector<std::optional<std::size_t>> find_columns(std::span<const Column> columns,
                                                     const formats::FileLayout& file);

}  // namespace lockstep::data::schema
