#include "api/server/inference_request.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/text.h"
#include "data/files/unicode.h"
#include "ops/kernels/element.h"

namespace lockstep::server {
namespace {

using data::values::CellValue;
using Element = simdjson::dom::element;
using JsonType = simdjson::dom::element_type;

constexpr std::size_t kMostInputs = 20'000;
constexpr std::size_t kMostOutputs = 256;

class Cells final : public data::values::TypedColumn {
 public:
  CellValue at(std::size_t row) const override { return values[row]; }

  std::vector<CellValue> values;
};

class Lists final : public data::values::TypedColumn {
 public:
  Lists(std::shared_ptr<const Cells> items, std::size_t length) : items_(std::move(items)), length_(length) {}
  CellValue at(std::size_t row) const override {
    return data::values::List{items_.get(), row * length_, (row + 1) * length_};
  }

 private:
  std::shared_ptr<const Cells> items_;
  std::size_t length_;
};

enum class Family : std::uint8_t { kBool, kWhole, kFloat, kDouble, kBytes };

struct DataType {
  std::string_view name;
  Family family;
  std::size_t size;  // In binary. For bytes, that of the length before them.
  void (*add)(const char* bytes, std::vector<CellValue>& values);
};

template <class Stored>
Stored unaligned(const char* bytes) {
  Stored stored{};
  std::memcpy(&stored, bytes, sizeof stored);
  return stored;
}

template <class Stored, class Value, auto kConvert = std::identity{}>
constexpr DataType data_type(std::string_view name, Family family) {
  return {name, family, sizeof(Stored), [](const char* bytes, std::vector<CellValue>& values) {
            values.emplace_back(static_cast<Value>(kConvert(unaligned<Stored>(bytes))));
          }};
}

constexpr std::array kDataTypes{
    data_type<std::uint32_t, std::uint64_t>("BYTES", Family::kBytes),
    data_type<float, float>("FP32", Family::kFloat),
    data_type<double, double>("FP64", Family::kDouble),
    data_type<std::int64_t, std::int64_t>("INT64", Family::kWhole),
    data_type<std::int32_t, std::int64_t>("INT32", Family::kWhole),
    data_type<std::int16_t, std::int64_t>("INT16", Family::kWhole),
    data_type<std::int8_t, std::int64_t>("INT8", Family::kWhole),
    data_type<std::uint64_t, std::uint64_t>("UINT64", Family::kWhole),
    data_type<std::uint32_t, std::uint64_t>("UINT32", Family::kWhole),
    data_type<std::uint16_t, std::uint64_t>("UINT16", Family::kWhole),
    data_type<std::uint8_t, std::uint64_t>("UINT8", Family::kWhole),
    data_type<std::uint8_t, bool>("BOOL", Family::kBool),
    data_type<std::uint16_t, float, kernel::from_float16>("FP16", Family::kFloat),
    data_type<std::uint16_t, float, kernel::from_bfloat16>("BF16", Family::kFloat)};

// `what` names it in the error.
template <class Type>
Type as(simdjson::simdjson_result<Element> element, const char* what) {
  Type value{};
  if (std::move(element).get(value) != simdjson::SUCCESS)
    throw bad_input({}, fmt::format("{} is missing, or of the wrong type", what));
  return value;
}

template <class Type>
std::optional<Type> if_given(simdjson::simdjson_result<Element> element, const char* what) {
  if (element.error() != simdjson::SUCCESS || element.is_null()) return std::nullopt;
  return as<Type>(element, what);
}

class InputReader {
 public:
  explicit InputReader(std::string_view binary) : binary_(binary) {}

  void add(Element input, data::loading::TypedTable& table) {
    name_ = as<std::string_view>(input["name"], "an input's \"name\"");
    const auto type_name = as<std::string_view>(input["datatype"], "an input's \"datatype\"");
    type_ = std::ranges::find(kDataTypes, type_name, &DataType::name);
    if (type_ == kDataTypes.end()) throw fault("there is no datatype " + quoted_text(type_name));
    const auto [rows, length] = shape_of(input);
    if (!table.names.empty() && rows != table.rows)
      throw fault(fmt::format("it has {}, and {} has {}", counted(rows, "row"), quoted_text(table.names[0]),
                              with_commas(table.rows)));

    const auto cells = std::make_shared<Cells>();
    cells->values.reserve(count_ = rows * length);
    if (const auto bytes =
            if_given<std::uint64_t>(input["parameters"]["binary_data_size"], "\"binary_data_size\"")) {
      read_binary(*bytes, cells->values);
    } else {
      read_json(as<simdjson::dom::array>(input["data"], "an input's \"data\""), cells->values);
    }
    if (cells->values.size() != count_) throw wrong_count();

    using Kind = data::values::ColumnType::Kind;
    const bool has_floats = type_->family == Family::kFloat || type_->family == Family::kDouble;
    table.rows = rows;
    table.names.emplace_back(name_);
    table.types.emplace_back();
    table.columns.push_back(cells);
    if (length == 1) return;
    table.types.back() = {has_floats ? Kind::kListsOfFloats : Kind::kLists,
                          fmt::format("a list of {}", type_name)};
    table.columns.back() = std::make_shared<Lists>(cells, length);
  }

  bool has_read_all() const { return binary_.empty(); }

 private:
  Error fault(const std::string& cause) const {
    return bad_input({}, fmt::format("input {}: {}", quoted_text(name_), cause));
  }
  Error wrong_count() const {
    return fault(
        fmt::format("its shape calls for {}, and its data has another number", counted(count_, "value")));
  }

  // The rows, and the values in each.
  std::pair<std::size_t, std::size_t> shape_of(Element input) {
    const auto shape = as<simdjson::dom::array>(input["shape"], "an input's \"shape\"");
    if (shape.size() != 1 && shape.size() != 2) throw fault("its shape is neither [rows] nor [rows, n]");
    const auto rows = as<std::uint64_t>(shape.at(0), "a size in a shape");
    const std::uint64_t length = shape.size() == 1 ? 1 : as<std::uint64_t>(shape.at(1), "a size in a shape");
    if (rows > kMostRows) throw fault(fmt::format("a request may have {}", counted(kMostRows, "row")));
    values_ += rows * std::clamp<std::uint64_t>(length, 1, kMostValues + 1);
    if (values_ > kMostValues)
      throw fault(fmt::format("a request may have {} in all", counted(kMostValues, "value")));
    return {rows, length};
  }

  void read_json(simdjson::dom::array data, std::vector<CellValue>& values) const {
    for (const Element element : data) {
      if (element.is_array()) {
        read_json(element.get_array().value_unsafe(), values);
      } else if (values.size() == count_) {
        throw wrong_count();
      } else {
        values.push_back(value_of(element));
      }
    }
  }

  CellValue value_of(Element element) const {
    const Family family = type_->family;
    if (element.is_null()) return std::string_view();
    if (family == Family::kBytes && element.is_string()) return element.get_string().value_unsafe();
    if (family == Family::kBool && element.is_bool()) return element.get_bool().value_unsafe();
    if (family == Family::kDouble && element.is_number()) return element.get_double().value_unsafe();
    if (family == Family::kFloat && element.is_number())
      return static_cast<float>(element.get_double().value_unsafe());
    if (family == Family::kWhole && element.type() == JsonType::INT64)
      return element.get_int64().value_unsafe();
    if (family == Family::kWhole && element.type() == JsonType::UINT64)
      return element.get_uint64().value_unsafe();
    throw fault(
        fmt::format("{} is not of its datatype, {}", quoted_text(simdjson::minify(element)), type_->name));
  }

  void read_binary(std::uint64_t bytes, std::vector<CellValue>& values) {
    std::string_view own = take(binary_, bytes);
    while (!own.empty()) {
      if (values.size() == count_) throw wrong_count();
      const char* const element = take(own, type_->size).data();
      if (type_->family != Family::kBytes) {
        type_->add(element, values);
      } else if (const std::string_view text = take(own, unaligned<std::uint32_t>(element));
                 data::files::is_utf8(text)) {
        values.emplace_back(text);
      } else {
        values.emplace_back(data::values::Binary{text});
      }
    }
  }

  std::string_view take(std::string_view& from, std::uint64_t bytes) const {
    if (bytes > from.size()) throw fault("its binary data is cut short");
    return std::exchange(from, from.substr(bytes)).substr(0, bytes);
  }

  std::string_view binary_;  // What is left of it.
  std::size_t values_ = 0;   // In all inputs so far.
  std::string_view name_;    // These three are of the input that is being read.
  const DataType* type_ = nullptr;
  std::size_t count_ = 0;
};

Element parse_request(std::string_view json) {
  constexpr std::size_t kDeepest = 16;
  constexpr std::size_t kLargestKept = std::size_t{1} << 20;
  thread_local simdjson::dom::parser parser;
  if (parser.capacity() < json.size() || parser.capacity() > kLargestKept || parser.max_depth() != kDeepest) {
    if (parser.allocate(json.size(), kDeepest) != simdjson::SUCCESS) throw std::bad_alloc();
  }
  Element root;
  if (const simdjson::error_code code = parser.parse(json.data(), json.size()).get(root))
    throw bad_input({}, fmt::format("the request is not valid JSON: {}", simdjson::error_message(code)));
  return root;
}

}  // namespace

InferenceRequest read_inference_request(const std::string& body, std::string_view json_length) {
  std::size_t length = body.size();
  if (!json_length.empty()) {
    const auto [end, fault] = std::from_chars(json_length.begin(), json_length.end(), length);
    if (fault != std::errc() || end != json_length.end() || length > body.size())
      throw bad_input({}, fmt::format("{} is not a length within the body", kJsonLengthHeader));
  }
  const Element root = parse_request(std::string_view(body).substr(0, length));

  InferenceRequest request;
  InputReader inputs(std::string_view(body).substr(length));
  for (const Element input : as<simdjson::dom::array>(root["inputs"], "\"inputs\"")) {
    if (request.table.names.size() == kMostInputs)
      throw bad_input({}, "a request may have " + counted(kMostInputs, "input"));
    inputs.add(input, request.table);
  }
  if (request.table.names.empty()) throw bad_input({}, "the request has no inputs");
  if (!inputs.has_read_all()) throw bad_input({}, "the body has more binary data than its inputs take");

  request.id = if_given<std::string_view>(root["id"], "\"id\"");
  request.top = if_given<std::uint64_t>(root["parameters"]["top"], "\"top\"").value_or(request.top);
  request.wants_binary =
      if_given<bool>(root["parameters"]["binary_data_output"], "\"binary_data_output\"").value_or(false);
  if (const auto outputs = if_given<simdjson::dom::array>(root["outputs"], "\"outputs\"")) {
    for (const Element output : *outputs) {
      const auto name = as<std::string_view>(output["name"], "an output's \"name\"");
      if (request.outputs.size() == kMostOutputs ||
          std::ranges::count(request.outputs, name, &InferenceRequest::Output::name) > 0)
        throw bad_input({}, "the request names an output twice, or too many");
      request.outputs.push_back(
          {std::string(name), if_given<bool>(output["parameters"]["binary_data"], "\"binary_data\"")
                                  .value_or(request.wants_binary)});
    }
  }
  return request;
}

}  // namespace lockstep::server
