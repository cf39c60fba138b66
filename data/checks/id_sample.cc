#include "data/checks/id_sample.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/scatter.h"
#include "base/text.h"
#include "data/checks/lookalikes.h"
#include "data/checks/respellings.h"
#include "data/rows/scan.h"

namespace lockstep::data::checks {
namespace {

constexpr std::size_t kRowsSampled = 1000;  // Of each chunk.
constexpr std::size_t kFilesSampled = 4;

using IdSets = std::vector<std::unordered_set<std::uint64_t>>;

void drop_ids_of(const Batch& batch, IdSets& sets) {
  const std::size_t categories = sets.size() - batch.bags.size();
  for (std::size_t column = 0; column < categories; ++column) {
    for (std::size_t row = 0; row < batch.size && !sets[column].empty(); ++row)
      sets[column].erase(batch.ids[row * categories + column]);
  }
  for (std::size_t bag = 0; bag < batch.bags.size(); ++bag) {
    if (sets[categories + bag].empty()) continue;
    for (const std::uint64_t id : batch.bags[bag].ids) sets[categories + bag].erase(id);
  }
}

}  // namespace

DropKnownIds ids_known_in(const Samples& samples, std::uint64_t most_rows) {
  return [&samples, most_rows](IdSets& sets) {
    constexpr std::uint64_t kRowsAtOnce = 1024;
    const std::uint64_t stride = kRowsAtOnce * ceil_div(samples.size(), most_rows);
    std::vector<std::uint64_t> numbers;
    for (std::uint64_t first = 0; first < samples.size(); first += stride) {
      numbers.resize(std::min(kRowsAtOnce, samples.size() - first));
      std::iota(numbers.begin(), numbers.end(), first);
      drop_ids_of(samples.read(numbers), sets);
    }
  };
}

IdSample::IdSample(const Schema& schema) : rule_(schema.rule, schema.missing) {
  for (const schema::Column& column : schema::id_columns(schema)) {
    columns_.push_back({column.name, values::column_seed(column.hashed_as(), schema.rule)});
    categories_ += column.role == schema::ColumnRole::kCategory ? 1 : 0;
  }
}

IdSample::IdSample(const Schema& schema, rows::ReadPlan plan, std::span<const formats::FileLayout> files)
    : IdSample(schema) {
  plan.keep_text = true;
  for (std::size_t file = 0; file < files.size() && !columns_.empty();
       file += ceil_div(files.size(), kFilesSampled))
    add(rows::parse_first_rows(plan, files.subspan(file, 1)).front(), files[file].path);
}

void IdSample::add(const rows::ParsedChunk& chunk, const std::string& path) {
  const rows::RowBlock& rows = chunk.rows;
  std::unordered_map<std::uint64_t, rows::NotedText> texts;
  for (const rows::NotedText& noted : chunk.texts.in(rows)) texts.emplace(noted.id, noted);
  const auto add_id = [&](IdColumn& column, std::uint64_t id) {
    const auto found = texts.find(id);  // The bucket of a number or a time has none.
    if (found == texts.end() || found->second.text.empty()) return;
    const rows::NotedText& noted = found->second;
    ++column.count;
    Seen& seen = column.ids[id];
    if (seen.count++ == 0) seen = {std::string(noted.text), {path, noted.line}, 1};
  };
  const std::size_t bags = columns_.size() - categories_;
  for (std::size_t row = 0; row < rows.size; ++row) {
    // A fixed stride could fall in step with the rows.
    if (scatter(row) % rows.size >= kRowsSampled) continue;
    for (std::size_t at = 0; at < categories_; ++at) add_id(columns_[at], rows.ids[row * categories_ + at]);
    for (std::size_t bag = 0, list = row * bags; bag < bags; ++bag, ++list) {
      for (std::size_t item = list == 0 ? 0 : rows.ends[list - 1]; item < rows.ends[list]; ++item)
        add_id(columns_[categories_ + bag], rows.items[item]);
    }
  }
}

bool IdSample::keep_mostly_unseen(const DropKnownIds& drop_known) {
  IdSets unseen(columns_.size());
  for (std::size_t at = 0; at < columns_.size(); ++at) {
    for (const auto& [id, seen] : columns_[at].ids) unseen[at].insert(id);
  }
  if (std::ranges::all_of(unseen, [](const auto& ids) { return ids.empty(); })) return false;
  drop_known(unseen);
  for (std::size_t at = 0; at < columns_.size(); ++at) {
    IdColumn& column = columns_[at];
    std::erase_if(column.ids, [&](const auto& each) { return !unseen[at].contains(each.first); });
    std::uint64_t count = 0;
    for (const auto& [id, seen] : column.ids) count += seen.count;
    if (2 * count <= column.count) column.ids.clear();
  }
  return std::ranges::any_of(columns_, [](const IdColumn& column) { return !column.ids.empty(); });
}

std::vector<IdSample::Guess> IdSample::guesses_for(const IdColumn& column, const IdColumn* trained) const {
  constexpr std::size_t kLongest = 200;
  std::unordered_map<std::string, std::string_view> known_texts;
  if (trained != nullptr && !column.ids.empty()) {
    for (const auto& [id, seen] : trained->ids) known_texts.emplace(loose_spelling(seen.text), seen.text);
  }
  std::vector<Guess> guesses;
  std::string room;
  for (const auto& [id, seen] : column.ids) {
    if (seen.text.size() > kLongest) continue;
    std::vector<std::string> texts = respellings(seen.text);
    if (const auto known = known_texts.find(loose_spelling(seen.text)); known != known_texts.end())
      texts.emplace_back(known->second);
    for (const std::string& text : texts) {
      const std::string_view category = rule_.category(std::string_view(text), room);
      if (!category.empty() && category != seen.text)
        guesses.push_back({&seen, std::string(category), hash64(category, column.seed)});
    }
  }
  return guesses;
}

void IdSample::refuse_misspelt(const DropKnownIds& drop_known, const IdSample* trained) {
  if (!keep_mostly_unseen(drop_known)) return;
  std::vector<std::vector<Guess>> guesses;
  IdSets unknown(columns_.size());
  for (std::size_t at = 0; at < columns_.size(); ++at) {
    guesses.push_back(guesses_for(columns_[at], trained == nullptr ? nullptr : &trained->columns_[at]));
    for (const Guess& guess : guesses.back()) unknown[at].insert(guess.id);
  }
  drop_known(unknown);
  for (std::size_t at = 0; at < columns_.size(); ++at) {
    std::vector<Guess>& right = guesses[at];
    std::erase_if(right, [&](const Guess& guess) { return unknown[at].contains(guess.id); });
    right.erase(std::ranges::unique(right, {}, &Guess::seen).begin(), right.end());
    std::uint64_t unseen = 0;
    std::uint64_t misspelt = 0;
    for (const auto& [id, seen] : columns_[at].ids) unseen += seen.count;
    for (const Guess& guess : right) misspelt += guess.seen->count;
    // One odd id, as in a request of one row, says nothing of how the column is spelled.
    if (right.size() < 2 || 2 * misspelt <= unseen) continue;
    const Guess& first = *std::ranges::min_element(right, {}, [](const Guess& guess) {
      return std::tie(guess.seen->first.file, guess.seen->first.line, guess.text);
    });
    throw bad_input(
        first.seen->first,
        fmt::format("most ids in column {} are unseen, and seem to be known ones in another spelling: this "
                    "is {}, and training had {}",
                    quoted_text(columns_[at].name), quoted_text(first.seen->text), quoted_text(first.text)),
        R"(save the column as training had it, such as by reading it as text; or if these are other ids, set data.unseen = "allow")");
  }
}

}  // namespace lockstep::data::checks
