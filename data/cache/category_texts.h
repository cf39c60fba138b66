#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/hash.h"
#include "data/rows/rows.h"
#include "data/schema/columns.h"
#include "data/values/category_text.h"

namespace lockstep::data::cache {

// A mapped file that tells the text of each id.
class CategoryTexts {
 public:
  explicit CategoryTexts(std::string path);

  std::uint64_t size() const { return size_; }
  // Ids ascend with their places.
  std::uint64_t id_at(std::uint64_t place) const;
  values::CategoryText text_at(std::uint64_t place) const;
  std::optional<values::CategoryText> find(std::uint64_t id) const;

 private:
  std::string path_;
  Bytes content_;
  std::uint64_t size_ = 0;
};

// Writes all that the files `sources` hold as one such file, atomically. With `only`, just that column.
void save_category_texts(const std::vector<std::string>& sources, const std::string& path,
                         const std::optional<std::string>& only = {});

// The cache's own such file, which is named by its digest.
std::string texts_path(const std::string& folder, const Hash128& digest);

// Writes the texts of all rows in bounded memory, and returns the file's digest. With `only`, just those of
// that column.
Hash128 write_texts(const rows::Spill& rows, std::span<const schema::Column> columns,
                    std::uint64_t distinct_ids, const std::string& folder,
                    const std::optional<std::string>& only = {});
bool texts_are_intact(const std::string& folder, const Hash128& digest);

}  // namespace lockstep::data::cache
