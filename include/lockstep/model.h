#pragma once

// A trained model, for serving. This header is installed as <lockstep/model.h>; link with -llockstep.
//
// Its answers are those of `lockstep predict`, and a row's do not depend on the other rows. Calls use all of
// the process's cores, and may come from several threads. Tables stay in their files, which must not be
// changed in place meanwhile. Bad input throws std::invalid_argument, and any other failure
// std::runtime_error.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

// Of the Arrow C stream interface.
struct ArrowArrayStream;

namespace lockstep {
inline namespace v1 {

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

  // From an export's folder, a run's folder or a model.safetensors. It is cheap to copy.
  explicit Model(const std::string& path);
  // With what `lockstep predict` takes after --set, such as "data.unseen=allow".
  Model(const std::string& path, const std::vector<std::string>& overrides);

  // "binary", "multiclass" or "regression".
  std::string task() const;
  // For a binary task, the negative and then the positive. A regression has none.
  std::vector<std::string> classes() const;
  // The columns that it reads. A model of libsvm data has none, and predicts only from files.
  std::vector<std::string> columns() const;
  // How many numbers a row's answer has. For a multiclass task they are each class's probability; otherwise
  // there is one, the probability of a positive or the value.
  std::size_t outputs() const;

  // These return the rows' answers end to end. Columns that the model does not read are ignored.
  std::vector<double> predict(const std::vector<Column>& columns) const;
  // From a stream of record batches, which its owner releases.
  std::vector<double> predict_arrow(ArrowArrayStream& table) const;
  std::vector<double> predict_file(const std::string& path) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace v1
}  // namespace lockstep
