#pragma once

// A trained model, for serving. This header is installed as <lockstep/model.h>; link with -llockstep.
//
// Its answers are those of `lockstep predict`, and a row's do not depend on the other rows. Calls use all of
// the process's cores, and may come from several threads. Tables stay in their files, which must not be
// changed in place meanwhile. Bad input throws std::invalid_argument, and any other failure
// std::runtime_error.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

// Of the Arrow C stream interface.
struct ArrowArrayStream;

namespace lockstep {
inline namespace v1 {

// The id by which a model's tables know a value of a categorical column.
std::uint64_t id_of_category(const std::string& column, const std::string& value);

class Model {
 public:
  // A value is the feature that it is in a file, so 7, 7.0 and "7" are one category, and a NaN or "" is
  // missing. It owns no values. A stream of arrays is read to its end, and its owner releases it.
  struct Column {
    std::string name;  // In any letter case.
    std::variant<std::span<const double>, std::span<const std::int64_t>, std::span<const std::string>,
                 std::span<const float>, std::span<const std::vector<std::byte>>, ArrowArrayStream*>
        values;
  };

  // Columns, a stream of record batches, which its owner releases, or a file.
  using Rows = std::variant<std::vector<Column>, ArrowArrayStream*, std::filesystem::path>;

  struct Task {
    std::string name;  // That of its label.
    std::string kind;  // These three are as task(), classes() and outputs() are for a model with one task.
    std::vector<std::string> classes;
    std::size_t outputs = 0;
  };

  struct Recommendation {
    std::string user;
    std::size_t rank = 0;  // From 1.
    std::string item;
    float score = 0;
  };

  struct Vectors {
    std::size_t width = 0;
    std::vector<float> values;       // End to end.
    std::vector<std::string> users;  // Whose they are, if there is one for each user and not for each row.
  };

  // From an export's folder, a run's folder or a model.safetensors. It is cheap to copy.
  explicit Model(const std::string& path);
  // With what `lockstep predict` takes after --set, such as "data.unseen=allow".
  Model(const std::string& path, const std::vector<std::string>& overrides);

  // "binary", "multiclass", "regression", "several" or "next_item".
  std::string task() const;
  std::vector<Task> tasks() const;
  // For a binary task, the negative and then the positive. A regression has none, nor have several tasks.
  std::vector<std::string> classes() const;
  // The columns that it reads. A model of libsvm data has none, and predicts only from files.
  std::vector<std::string> columns() const;
  // How many numbers a row's answer has. For a multiclass task they are each class's probability; otherwise
  // there is one, the probability of a positive or the value. Several tasks have theirs end to end.
  std::size_t outputs() const;

  // These return the rows' answers end to end. Columns that the model does not read are ignored.
  std::vector<double> predict(const std::vector<Column>& columns) const;
  // From a stream of record batches, which its owner releases.
  std::vector<double> predict_arrow(ArrowArrayStream& table) const;
  std::vector<double> predict_file(const std::string& path) const;

  // As `lockstep recommend` does, for each user of an event log. With `items`, it chooses only among those.
  std::vector<Recommendation> recommend(const Rows& events, std::size_t top = 10,
                                        const std::optional<std::vector<std::string>>& items = {}) const;
  // As `lockstep embed` does.
  Vectors embed(const Rows& rows, const std::string& layer) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace v1
}  // namespace lockstep
