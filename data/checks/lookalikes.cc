#include "data/checks/lookalikes.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "base/text.h"
#include "data/files/unicode.h"
#include "data/rows/scan.h"

namespace lockstep::data::checks {

std::string loose_spelling(std::string_view text) {
  if (text.ends_with('.')) text.remove_suffix(1);
  std::string loose = files::folded(text);
  loose.erase(std::ranges::unique(loose, [](char a, char b) { return a == ' ' && b == ' '; }).begin(),
              loose.end());
  return loose;
}

std::vector<FileWarning> find_lookalikes(rows::ReadPlan plan, const formats::FileLayout& file) {
  constexpr std::size_t kLongest = 200;
  constexpr std::uint64_t kMostLines = 2000;
  bool has_any = false;
  for (schema::Column& column : plan.columns) {
    column.is_open = false;
    if (column.role != schema::ColumnRole::kCategory || column.is_id)
      column.role = schema::ColumnRole::kIgnored;
    has_any = has_any || column.role == schema::ColumnRole::kCategory;
  }
  if (!has_any) return {};
  plan.keep_text = true;
  const rows::ParsedChunk head = std::move(rows::parse_first_rows(plan, {&file, 1}).front());
  std::vector<std::unordered_map<std::string, std::string_view>> by_spelling(plan.columns.size());
  std::vector<bool> is_noted(plan.columns.size());
  std::vector<FileWarning> notes;
  for (const rows::NotedText& each : head.texts.in(head.rows)) {
    if (each.line > kMostLines || is_noted[each.column] || each.text.size() < 2 ||
        each.text.size() > kLongest)
      continue;
    const auto [first, is_new] = by_spelling[each.column].try_emplace(loose_spelling(each.text), each.text);
    if (is_new) continue;
    is_noted[each.column] = true;
    notes.push_back({{0, each.line},
                     fmt::format("column {} has {} and {}, which look alike but are two categories",
                                 quoted_text(plan.columns[each.column].name), quoted_text(first->second),
                                 quoted_text(each.text))});
  }
  return notes;
}

}  // namespace lockstep::data::checks
