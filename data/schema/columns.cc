#include "data/schema/columns.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <tuple>

#include "base/text.h"

namespace lockstep::data::schema {
namespace {

// The columns of all the training files, and the ways in which a job names them.
class Names {
 public:
  Names(const DataSpec& spec, std::span<const formats::FileLayout> files)
      : spec_(spec), first_(files.front()) {
    const auto add = [this](const std::string& name) {
      if (index_.emplace(values::name_key(name), names_.size()).second)
        names_.emplace_back(values::trim_cell(name));
    };
    for (const formats::FileLayout& file : files)
      std::ranges::for_each(std::span(file.names).first(file.own_columns()), add);
    own_ = names_.size();
    for (const formats::FileLayout& file : files)
      std::ranges::for_each(std::span(file.names).subspan(file.own_columns()), add);
  }

  // Those before it are in the files themselves.
  std::size_t first_folder_key() const { return own_; }
  const std::vector<std::string>& all() const { return names_; }

  std::optional<std::size_t> exact(std::string_view name) const {
    const auto found = index_.find(values::name_key(name));
    return found == index_.end() ? std::nullopt : std::optional(found->second);
  }

  // Never empty.
  std::vector<std::size_t> matching(const std::string& key, const std::string& pattern) const {
    if (const auto index = exact(pattern)) return {*index};
    const std::string glob = values::name_key(pattern);
    std::vector<std::size_t> found;
    for (const auto& [name, index] : index_) {
      if (fnmatch(glob.c_str(), name.c_str(), 0) == 0) found.push_back(index);
    }
    if (found.empty()) throw unknown(key, pattern);
    return found;
  }

  std::size_t named(const std::string& key, const std::string& name) const {
    if (const auto index = exact(name)) return *index;
    throw unknown(key, name);
  }

  // That of a job that names none.
  std::size_t plain_label() const {
    std::vector<std::string> plain;
    for (const std::string& name : plain_label_names()) {
      if (const auto index = exact(name)) plain.push_back(names_[*index]);
    }
    if (plain.size() == 1 && !lacks_header()) return index_.at(values::name_key(plain[0]));
    const bool may_be_prose = first_.path.ends_with(".txt") || first_.path.ends_with(".md");
    throw bad_input(
        spec_.origin_of("data.label"),
        fmt::format("data.label is not set, and no one column of {} is plainly the label", first_.path),
        (lacks_header() ? kNoHeader : "set data.label; " + suggest("", plain.empty() ? names_ : plain)) +
            (may_be_prose ? R"(; or for plain text, set model.kind = "gpt")" : ""));
  }

 private:
  static constexpr const char* kNoHeader =
      "the file seems to have no header: name its columns in data.columns";

  bool lacks_header() const {
    const auto is_number = [](const std::string& name) {
      return values::read_plain_number(name).is_finite();
    };
    return first_.header_line > 0 && !first_.has_word_over_numbers && !exact("label") &&
           std::ranges::any_of(first_.names, is_number);
  }

  Error unknown(const std::string& key, const std::string& name) const {
    std::string remedy = suggest(name, names_);
    if (key == "data.label" && !remedy.starts_with("did you mean")) {
      if (lacks_header()) remedy = kNoHeader;
      if (names_.size() == 1) remedy = "the file seems to have one column: set data.separator";
    }
    return bad_input(
        spec_.origin_of(key),
        fmt::format("{} names {}, but {} has no such column", key, quoted_text(name), first_.path), remedy);
  }

  const DataSpec& spec_;
  const formats::FileLayout& first_;
  std::vector<std::string> names_;
  std::size_t own_ = 0;
  std::map<std::string, std::size_t> index_;
};

// In lower case, each with a space on either side.
std::string words_of(std::string_view name) {
  const auto is_small = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  const auto is_capital = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
  std::string words = " ";
  for (std::size_t at = 0; at < name.size(); ++at) {
    if (at > 0 && is_small(name[at - 1]) && is_capital(name[at])) words += ' ';
    const bool is_letter =
        is_small(name[at]) || is_capital(name[at]) || static_cast<signed char>(name[at]) < 0;
    words += is_letter ? name[at] : ' ';
  }
  return lower(words) + ' ';
}

// As in id, item_id, userId, UserID and id_shop; not as in paid or VALID.
bool says_id(std::string_view name) {
  const std::string words = words_of(name);
  // The last few are common enough to know in a header that has lost its capitals.
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{" id ", " uid ", " uuid ", " userid ", " itemid ", " movieid ",
                                              " productid ", " customerid "},
      [&](std::string_view word) { return words.find(word) != std::string::npos; });
}

// The list that gave a column its role.
struct Claim {
  std::string key;
  bool is_exact = false;
};

// Gives columns the roles that a job's keys name them for.
class Claims {
 public:
  Claims(const DataSpec& spec, const Names& names, std::vector<Column>& columns)
      : spec_(spec), names_(names), columns_(columns), claims_(columns.size()) {}

  const std::string& key_of(std::size_t index) const { return claims_[index].key; }

  void claim(std::size_t index, const Claim& next, ColumnRole role) {
    const Claim& held = claims_[index];
    // Between globs, ignoring wins.
    const bool outranked = !next.is_exact && (held.is_exact || held.key == "data.ignore");
    if (outranked || held.key == next.key) return;
    if (held.key.starts_with("data.events") && next.key == "data.categories") return;
    if (held.key == "data.sequences" && next.key == "data.numbers") {
      columns_[index].items = ItemKind::kNumbers;
      return;
    }
    if (!held.key.empty()) {
      throw bad_input(spec_.origin_of(next.key),
                      fmt::format("column {} is in both {} and {}", quoted_text(columns_[index].name),
                                  held.key, next.key),
                      next.is_exact ? "take it out of one" : "name it in full in the one that is meant");
    }
    claims_[index] = next;
    columns_[index].role = role;
    columns_[index].is_open = false;
  }

  void claim_named(const std::string& key, const std::string& name, ColumnRole role) {
    claim(names_.named(key, name), {key, true}, role);
  }

  void claim_if_free(const std::string& key, const std::optional<std::string>& name, ColumnRole role) {
    if (name && key_of(names_.named(key, *name)).empty()) claim_named(key, *name, role);
  }

  // By either the full names or the globs of each list.
  void claim_lists(bool exact) {
    const auto claim_list = [&](const std::string& key, const auto& list, ColumnRole role) {
      for (const std::string& pattern : list) {
        if (names_.exact(pattern).has_value() != exact) continue;
        for (const std::size_t index : names_.matching(key, pattern)) claim(index, {key, exact}, role);
      }
    };
    claim_list("data.ignore", spec_.ignore, ColumnRole::kIgnored);
    claim_list("data.bags", patterns_of(spec_.bags), ColumnRole::kBag);
    claim_list("data.sequences", patterns_of(spec_.sequences), ColumnRole::kBag);
    claim_list("data.vectors", spec_.vectors, ColumnRole::kVector);
    claim_list("data.numbers", spec_.numbers, ColumnRole::kNumber);
    claim_list("data.categories", spec_.categories, ColumnRole::kCategory);
  }

 private:
  static std::vector<std::string> patterns_of(const Dividers& rules) {
    std::vector<std::string> patterns(rules.size());
    std::ranges::transform(rules, patterns.begin(), &Dividers::value_type::first);
    return patterns;
  }

  const DataSpec& spec_;
  const Names& names_;
  std::vector<Column>& columns_;
  std::vector<Claim> claims_;
};

void claim_for_program(const DataSpec& spec, const Names& names, Claims& claims,
                       std::vector<Column>& columns) {
  using enum ColumnRole;
  for (const auto& [name, kind, width, indices] : spec.program_columns) {
    claims.claim_named("model.program", name,
                       std::array{kNumber, kCategory, kVector, kBag}[static_cast<std::size_t>(kind)]);
    Column& column = columns[names.named("model.program", name)];
    column.scaling = Scaling::kNone;
    column.length = width;
    column.indices = indices;
    if (column.role == kBag) column.divider = BagColumn().divider;
  }
  for (Column& column : columns) column.is_open = false;
}

void claim_columns(const DataSpec& spec, const Names& names, std::vector<Column>& columns) {
  Claims claims(spec, names, columns);
  if (spec.is_event_log()) {
    claims.claim_named("data.events.user", spec.event_user.value_or(""), ColumnRole::kCategory);
    claims.claim_named("data.events.item", spec.event_item.value_or(""), ColumnRole::kCategory);
  } else if (spec.label.empty()) {
    claims.claim(names.plain_label(), {"data.label", true}, ColumnRole::kLabel);
  }
  for (const std::string& label : spec.label) claims.claim_named("data.label", label, ColumnRole::kLabel);
  if (spec.weight) claims.claim_named("data.weight", *spec.weight, ColumnRole::kWeight);
  if (!spec.program_columns.empty()) return claim_for_program(spec, names, claims, columns);
  claims.claim_lists(true);
  // Only their full names give these another role too.
  claims.claim_if_free("data.time", spec.time, ColumnRole::kTime);
  claims.claim_if_free("data.group", spec.group, ColumnRole::kGroup);
  claims.claim_lists(false);
  for (std::size_t index = 0; index < columns.size(); ++index) {
    Column& column = columns[index];
    if (claims.key_of(index) == "data.sequences") column.sequence = column.name;
    column.is_required = claims.key_of(index).starts_with("data.events");
  }
}

// An exact name wins, and then the longest glob.
template <class Rule, class Field>
void apply_rules(const std::string& key, std::vector<std::pair<std::string, Rule>> rules, const Names& names,
                 std::vector<Column>& columns, Field Column::* field) {
  std::ranges::sort(rules, {}, [&](const auto& rule) {
    return std::tuple(names.exact(rule.first).has_value(), rule.first.size(), rule);
  });
  for (const auto& [pattern, rule] : rules) {
    for (const std::size_t index : names.matching(key, pattern)) columns[index].*field = rule;
  }
}

void declare_bags(const DataSpec& spec, const Names& names, std::span<const formats::FileLayout> files,
                  std::vector<Column>& columns) {
  for (const formats::FileLayout& file : files) {
    for (std::size_t position = 0; position < file.types.size(); ++position) {
      Column& column = columns[names.named("data.train", file.names[position])];
      if (!column.is_open || file.kind_at(position) != values::ColumnType::Kind::kLists) continue;
      column.role = ColumnRole::kBag;
      column.is_open = false;
      column.divider = BagColumn().divider;
    }
  }
  apply_rules("data.bags", spec.bags, names, columns, &Column::divider);
  apply_rules("data.sequences", spec.sequences, names, columns, &Column::divider);
  apply_rules("data.bag_weights", spec.bag_weights, names, columns, &Column::weight_divider);
  for (const auto& [pattern, divider] : spec.bag_weights) {
    const std::vector<std::size_t> matched = names.matching("data.bag_weights", pattern);
    const auto has_items = [&](std::size_t index) {
      return columns[index].role == ColumnRole::kBag && columns[index].sequence.empty() &&
             columns[index].divider != columns[index].weight_divider;
    };
    if (std::ranges::any_of(matched, has_items)) continue;
    throw bad_input(spec.origin_of("data.bag_weights"),
                    fmt::format("data.bag_weights names {}, which is no bag", quoted_text(pattern)),
                    "name it in data.bags, with another text between its items");
  }
}

// The sequence that a column's name says it lines up with: "history" for "history_genres", and for a list of
// times, the one whose name is most like its own. Null if there is none.
const Column* sequence_named_by(const Column& side, std::span<Column* const> sequences,
                                const DataSpec& spec) {
  const std::string words = words_of(side.name);
  const Column* best = nullptr;
  std::ptrdiff_t most_shared = -1;
  bool is_tied = false;
  for (const Column* other : sequences) {
    const std::string others = words_of(other->name);
    const bool is_named = words.size() > others.size() && words.starts_with(others) &&
                          words.find_first_not_of(' ', others.size()) != std::string::npos;
    if (other->items != ItemKind::kIds || (!is_named && side.items == ItemKind::kIds)) continue;
    const std::ptrdiff_t shared = std::ranges::mismatch(words, others).in1 - words.begin();
    if (shared >= most_shared)
      is_tied = shared == most_shared && !words_of(other->name).starts_with(words_of(best->name));
    if (shared > most_shared) std::tie(best, most_shared) = std::pair(other, shared);
  }
  if (!is_tied) return best;
  throw bad_input(
      spec.origin_of("data.sequences"),
      fmt::format("it is not plain which sequence column {} lines up with", quoted_text(side.name)),
      fmt::format("under [data], write sides = {{ {} = {} }}, or \"\" for none", quoted_text(side.name),
                  quoted_text(best->name)));
}

void declare_sequences(const DataSpec& spec, const Names& names, std::vector<Column>& columns) {
  std::vector<Column*> sequences;
  for (Column& column : columns) {
    if (column.sequence.empty()) continue;
    sequences.push_back(&column);
    column.length = spec.context;
    if (column.items == ItemKind::kIds && says_time(column.name)) column.items = ItemKind::kTimes;
  }
  if (sequences.size() > kMaxSequences) {
    throw bad_input(
        spec.origin_of("data.sequences"),
        fmt::format("data.sequences names {} columns, and the limit is {}", sequences.size(), kMaxSequences));
  }
  std::ranges::sort(sequences, {}, &Column::name);
  const auto listed = [&](const std::string& name) {
    Column& column = columns[names.named("data.sides", name)];
    if (!column.sequence.empty()) return &column;
    throw bad_input(spec.origin_of("data.sides"),
                    fmt::format("data.sides names {}, which is no sequence", quoted_text(name)),
                    "name it in data.sequences");
  };
  std::map<const Column*, const Column*> beside;
  for (const auto& [side, sequence] : spec.sides)
    beside[listed(side)] = sequence.empty() ? nullptr : listed(sequence);
  for (const Column* column : sequences) {
    if (!beside.contains(column)) beside[column] = sequence_named_by(*column, sequences, spec);
  }
  for (Column* column : sequences) {
    const Column* root = column;
    for (std::size_t steps = 0; beside[root] != nullptr; root = beside[root]) {
      if (++steps > sequences.size())
        throw bad_input(spec.origin_of("data.sides"), "data.sides leads in a circle",
                        "take one of its columns out");
    }
    column->sequence = root->name;
  }
}

// Tasks keep the order of data.label.
void order_labels(const DataSpec& spec, std::vector<Column>& columns) {
  auto next = columns.begin();
  for (const std::string& label : spec.label) {
    next = std::ranges::find(next, columns.end(), ColumnRole::kLabel, &Column::role);
    const auto own = std::find_if(next, columns.end(), [&](const Column& column) {
      return column.role == ColumnRole::kLabel && values::name_key(column.name) == values::name_key(label);
    });
    std::iter_swap(next++, own);
  }
}

// pandas and R save row numbers so.
bool is_nameless(const std::string& name) {
  return name.empty() || values::name_key(name) == "unnamed: 0" || name == "__index_level_0__";
}

// A key such as split=train or seed=3 says where the files are, and tells none of their rows apart.
bool tells_files_apart(const std::string& key, std::span<const formats::FileLayout> files) {
  std::set<std::string_view> values;
  for (const formats::FileLayout& file : files) {
    const auto keys = std::span(file.names).subspan(file.own_columns());
    const auto found = std::ranges::find(keys, values::name_key(key), values::name_key);
    if (found == keys.end()) return false;
    values.insert(file.folder_values[static_cast<std::size_t>(found - keys.begin())]);
  }
  return values.size() > 1;
}

void expect_kind(const Column& column, const formats::FileLayout& file, std::size_t position) {
  using enum values::ColumnType::Kind;
  const values::ColumnType::Kind kind = file.kind_at(position);
  if (kind == kCells ||
      (kind != kOther && (column.role == ColumnRole::kBag || column.role == ColumnRole::kVector ||
                          column.role == ColumnRole::kCopied)))
    return;
  throw bad_input(
      file.header(),
      fmt::format("column {} has the type {}, which cannot be read {}", quoted_text(column.name),
                  quoted_text(file.types[position].name), kind == kOther ? "at all" : "as one value"),
      kind == kOther
          ? "name it in data.ignore"
          : "name it in data.ignore, in data.vectors, or in data.bags if its items are categories");
}

}  // namespace

const std::vector<std::string>& plain_label_names() {
  static const std::vector<std::string> names{"label", "target", "click", "y", "class"};
  return names;
}

bool says_time(std::string_view name) {
  const std::string words = words_of(name);
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{" time ", " times ", " timestamp ", " timestamps ", " ts ",
                                              " date ", " dates ", " datetimes "},
      [&](std::string_view word) { return words.ends_with(word); });
}

bool says_code(std::string_view name) {
  constexpr std::string_view kThings =
      " ad advertiser album app article artist author book brand business campaign category city country "
      "customer"
      " device game genre iid item member merchant movie occupation post postcode product publisher query "
      "region"
      " seller session shop sid site sku song store tag track user venue video visitor zipcode ";
  const std::string words(trim(words_of(name)));
  const auto is_thing = [&](const std::string& word) {
    return word.find(' ') == std::string::npos && kThings.find(" " + word + " ") != std::string_view::npos;
  };
  const std::string last = words.substr(words.rfind(' ') + 1);
  const std::string first = words.substr(0, words.find(' '));
  if (last == "code" || last == "idx" || last == "zip") return true;
  if (last == "no" || last == "key" || last == "index" || last == "number") return is_thing(first);
  return is_thing(words) || (words.ends_with("id") && is_thing(words.substr(0, words.size() - 2)));
}

std::vector<Column> declare_columns(const DataSpec& spec, std::span<const formats::FileLayout> files,
                                    const Schema* earlier) {
  const Names names(spec, files);
  std::vector<Column> columns;
  for (const std::string& name : names.all())
    columns.push_back({.name = name, .is_open = true, .is_id = says_id(name), .shown_at = columns.size()});
  claim_columns(spec, names, columns);
  apply_rules("data.scale", spec.scale, names, columns, &Column::scaling);
  for (const auto& [pattern, scaling] : spec.scale) {
    if (const auto index = names.exact(pattern)) columns[*index].is_quantity = true;
  }
  if (!spec.is_event_log()) declare_bags(spec, names, files, columns);
  declare_sequences(spec, names, columns);
  for (Column& column : columns) {
    if (column.is_open && is_nameless(column.name)) {
      column.is_open = false;
      column.left_out_because = "it has no name";
    }
  }
  const auto read_again = [&](std::size_t index, ColumnRole role) {
    if (columns[index].role != role)
      columns.push_back({.name = names.all()[index], .role = role, .shown_at = columns.size()});
  };
  if (spec.group) read_again(names.named("data.group", *spec.group), ColumnRole::kGroup);
  if (spec.is_split() && spec.split == Split::kGroup)
    read_again(names.named("data.split", spec.split_column), ColumnRole::kSplit);
  if (spec.time) {
    const std::size_t time = names.named("data.time", *spec.time);
    read_again(time, columns[time].role == ColumnRole::kIgnored ? ColumnRole::kOrder : ColumnRole::kTime);
    (columns[time].role == ColumnRole::kTime ? columns[time] : columns.back()).is_required =
        spec.split == Split::kTime || spec.is_event_log();
  }

  const std::vector<Column> known =
      earlier == nullptr ? std::vector<Column>() : model_columns(*earlier, false);
  std::erase_if(columns, [&](const Column& column) {
    if (!column.is_open || column.shown_at < names.first_folder_key()) return false;
    const auto is_it = [&](const Column& each) {
      return values::name_key(each.name) == values::name_key(column.name);
    };
    return std::ranges::none_of(known, is_it) &&
           (spec.edition == kFirstEdition || !tells_files_apart(column.name, files));
  });
  for (std::size_t index = 0; index < columns.size(); ++index) columns[index].shown_at = index;
  std::ranges::stable_sort(columns, [&](const Column& a, const Column& b) {
    // So n2 precedes n10.
    return strverscmp(values::stored_name(a.name, spec.rule()).c_str(),
                      values::stored_name(b.name, spec.rule()).c_str()) < 0;
  });
  order_labels(spec, columns);
  return columns;
}

std::vector<std::vector<std::string>> share_ids(const DataSpec& spec, std::span<Column> columns) {
  const auto refuse = [&](const std::string& name, const char* problem, const std::string& remedy) {
    return bad_input(spec.origin_of("tables.shared"),
                     fmt::format("tables.shared names {}{}", quoted_text(name), problem), remedy);
  };
  std::vector<std::string> known;
  std::map<std::string, Column*> with_ids;
  for (Column& column : columns) {
    if (!column.is_open && column.role != ColumnRole::kCategory && column.role != ColumnRole::kBag) continue;
    known.push_back(column.name);
    with_ids.emplace(values::name_key(column.name), &column);
  }
  std::vector<std::vector<std::string>> lists;
  for (const std::vector<std::string>& given : spec.shared) {
    if (given.empty()) continue;
    std::vector<std::string>& list = lists.emplace_back();
    for (const std::string& name : given) {
      const auto found = with_ids.find(values::name_key(name));
      if (found == with_ids.end()) throw refuse(name, ", which is no category or bag", suggest(name, known));
      Column& column = *found->second;
      if (!column.id_space.empty()) throw refuse(name, " twice", "name it once");
      column.is_id = true;
      list.push_back(column.name);
      column.id_space = list.front();
    }
  }
  return lists;
}

std::vector<Column> model_columns(const Schema& schema, bool with_label) {
  std::vector<Column> columns;
  for (const LearningTask& task : schema.tasks) {
    if (with_label && !schema.events) columns.push_back({task.label, ColumnRole::kLabel});
  }
  for (const NumberColumn& number : schema.numbers) columns.push_back({number.name, ColumnRole::kNumber});
  const bool of_events = schema.events.has_value();
  for (const std::string& name : schema.categories)
    columns.push_back({.name = name, .role = ColumnRole::kCategory, .is_required = of_events});
  for (const BagColumn& bag : schema.bags) {
    if (!of_events) {
      columns.push_back({.name = bag.name,
                         .role = ColumnRole::kBag,
                         .divider = bag.divider,
                         .weight_divider = bag.weight_divider,
                         .sequence = bag.sequence,
                         .items = bag.items,
                         .length = schema.longest});
    } else if (bag.items != ItemKind::kTimes) {
      columns.push_back({.name = bag.name,
                         .role = bag.items == ItemKind::kIds ? ColumnRole::kCategory : ColumnRole::kNumber,
                         .is_required = bag.name == bag.sequence});
    }
  }
  for (const VectorColumn& vector : schema.vectors)
    columns.push_back({.name = vector.name, .role = ColumnRole::kVector, .length = vector.width});
  if (schema.time)
    columns.push_back({.name = schema.time->name, .role = ColumnRole::kTime, .is_required = of_events});
  std::map<std::string, std::string_view> spaces;
  for (const std::vector<std::string>& list : schema.shared) {
    for (const std::string& name : list) spaces.emplace(values::name_key(name), list.front());
  }
  for (Column& column : columns) {
    if (const auto space = spaces.find(values::name_key(column.name)); space != spaces.end())
      column.id_space = space->second;
    if (const auto bound = schema.indices.find(values::name_key(column.name)); bound != schema.indices.end())
      column.indices = bound->second;
  }
  return columns;
}

std::vector<Column> id_columns(const Schema& schema) {
  std::vector<Column> columns = model_columns(schema, false);
  std::erase_if(columns, [](const Column& column) {
    return column.role != ColumnRole::kCategory && column.role != ColumnRole::kBag;
  });
  return columns;
}

std::size_t slot_of(const std::string& name, ColumnRole role, std::span<const Column> columns) {
  std::size_t slot = 0;
  for (const Column& column : columns) {
    if (column.role == role && values::name_key(column.name) == values::name_key(name)) break;
    slot += column.role == role ? 1 : 0;
  }
  return slot;
}

std::vector<std::optional<std::size_t>> find_columns(std::span<const Column> columns,
                                                     const formats::FileLayout& file) {
  std::multimap<std::string, std::size_t> places;
  for (std::size_t place = 0; place < file.names.size(); ++place)
    places.emplace(values::name_key(file.names[place]), place);
  std::vector<std::optional<std::size_t>> positions(columns.size());
  for (std::size_t index = 0; index < columns.size(); ++index) {
    const Column& column = columns[index];
    if (column.role == ColumnRole::kIgnored && !column.is_open) continue;
    const auto [first, last] = places.equal_range(values::name_key(column.name));
    if (first == last) {
      std::string remedy = suggest(column.name, file.names);
      if (!remedy.starts_with("did you mean") && (column.is_feature() || column.is_open))
        remedy = "add it, or train without it by naming it in data.ignore";
      if (column.role == ColumnRole::kLabel) remedy = "add the labels, under that name";
      throw bad_input(file.header(), fmt::format("there is no column {}", quoted_text(column.name)), remedy);
    }
    if (std::next(first) != last) {
      throw bad_input(file.header(), fmt::format("two columns are named {}", quoted_text(column.name)),
                      "rename one, or name them in data.ignore");
    }
    expect_kind(column, file, first->second);
    positions[index] = first->second;
  }
  return positions;
}

}  // namespace lockstep::data::schema
