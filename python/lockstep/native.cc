// lockstep._native: the public C++ classes, as they are. The package's Python converts arrays and gives
// defaults.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <lockstep/kv.h>
#include <lockstep/model.h>

namespace {

namespace nb = nanobind;
namespace kv = lockstep::kv;

template <class T>
using Flat = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using Ids = Flat<const std::uint64_t>;
using Given = Flat<const float>;
using Step = std::optional<std::uint64_t>;

constexpr nb::call_guard<nb::gil_scoped_release> kUnlocked;

template <class T>
std::span<T> span_of(const Flat<T>& array) {
  return {array.data(), array.size()};
}

std::optional<kv::Turn> turn_of(Step step, std::uint32_t lane) {
  return step ? std::optional(kv::Turn{*step, lane}) : std::nullopt;
}

// Lets Ctrl-C end a wait.
void check_signals() {
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_options(nb::module_& module) {
  module.attr("DEFAULT_DECAY") = kv::Optimizer::kDefaultDecay;
  nb::class_<kv::Optimizer>(module, "Optimizer")
      .def(nb::init<std::string, double, double, double, double, double, double, double, double>());
  nb::class_<kv::Options>(module, "Options")
      .def(nb::init<kv::Optimizer, std::uint32_t, std::uint32_t, float, std::uint64_t, std::uint64_t,
                    std::uint64_t, std::uint64_t>())
      .def_ro("lanes", &kv::Options::lanes)
      .def_ro("staleness", &kv::Options::staleness);
}

void bind_stored(nb::module_& module) {
  nb::class_<kv::Ticket>(module, "Ticket")
      .def("ready", &kv::Ticket::ready)
      .def("wait", &kv::Ticket::wait, kUnlocked);
  nb::class_<kv::Stored>(module, "Stored")
      .def("name", &kv::Stored::name)
      .def("options", &kv::Stored::options)
      .def("step", &kv::Stored::step, kUnlocked);
  nb::class_<kv::Table, kv::Stored>(module, "Table")
      .def("width", &kv::Table::width)
      .def("size", &kv::Table::size, kUnlocked)
      .def(
          "start_pull",
          [](const kv::Table& table, const Ids& ids, const Flat<float>& rows, Step step) {
            return table.start_pull(span_of(ids), span_of(rows), step);
          },
          nb::arg(), nb::arg().noconvert(), nb::arg().none(), kUnlocked)
      .def(
          "start_push",
          [](const kv::Table& table, const Ids& ids, const Given& gradients, Step step, std::uint32_t lane) {
            return table.start_push(span_of(ids), span_of(gradients), turn_of(step, lane));
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), kUnlocked);
  nb::class_<kv::Tensor, kv::Stored>(module, "Tensor")
      .def("size", &kv::Tensor::size)
      .def(
          "start_pull",
          [](const kv::Tensor& tensor, const Flat<float>& values, Step step) {
            return tensor.start_pull(span_of(values), step);
          },
          nb::arg().noconvert(), nb::arg().none(), kUnlocked)
      .def(
          "start_push",
          [](const kv::Tensor& tensor, const Given& gradient, Step step, std::uint32_t lane) {
            return tensor.start_push(span_of(gradient), turn_of(step, lane));
          },
          nb::arg(), nb::arg().none(), nb::arg(), kUnlocked);
}

void bind_clients(nb::module_& module) {
  nb::class_<kv::LocalCluster>(module, "LocalCluster")
      .def(nb::init<std::size_t, std::size_t>(), kUnlocked)
      .def("address", [](const kv::LocalCluster& cluster) { return cluster.connection().coordinator; })
      .def("token", [](const kv::LocalCluster& cluster) { return cluster.connection().token; })
      .def("server_pids", &kv::LocalCluster::server_pids);
  nb::class_<kv::Client>(module, "Client")
      .def(
          "__init__",
          [](kv::Client* place, const std::string& coordinator, const std::string& token,
             const std::string& token_file, std::int64_t milliseconds) {
            new (place) kv::Client(
                {coordinator, token, token_file, std::chrono::milliseconds(milliseconds), check_signals});
          },
          kUnlocked)
      .def(
          "table",
          [](const kv::Client& client, const std::string& name, std::size_t width, const kv::Options& options,
             const Ids& ids,
             const Given& rows) { return client.table(name, width, options, span_of(ids), span_of(rows)); },
          kUnlocked)
      .def(
          "tensor",
          [](const kv::Client& client, const std::string& name, std::size_t size, const kv::Options& options,
             const Given& values) { return client.tensor(name, size, options, span_of(values)); },
          kUnlocked)
      .def("open_table", &kv::Client::open_table, kUnlocked)
      .def("open_tensor", &kv::Client::open_tensor, kUnlocked)
      .def("names", &kv::Client::names, kUnlocked)
      .def("servers", &kv::Client::servers, kUnlocked)
      .def("flush", &kv::Client::flush, kUnlocked)
      .def("barrier", &kv::Client::barrier, kUnlocked)
      .def("save", &kv::Client::save, kUnlocked)
      .def("load", &kv::Client::load, kUnlocked)
      .def("drop", &kv::Client::drop, kUnlocked)
      .def("close", &kv::Client::close, kUnlocked);
}

using Values = std::variant<Flat<const double>, Flat<const float>, Flat<const std::int64_t>,
                            std::vector<std::string>, std::vector<nb::bytes>, nb::capsule>;

template <class T>
nb::ndarray<nb::numpy, T> array_of(std::vector<T> values) {
  auto held = std::make_unique<std::vector<T>>(std::move(values));
  const nb::capsule owner(held.get(), [](void* each) noexcept { delete static_cast<std::vector<T>*>(each); });
  std::vector<T>& owned = *held.release();
  return {owned.data(), {owned.size()}, owner};
}

// The capsule releases it.
ArrowArrayStream* stream_in(const nb::capsule& capsule) {
  void* const stream = PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream");
  if (stream == nullptr) throw nb::python_error();
  return static_cast<ArrowArrayStream*>(stream);
}

// Columns that borrow from Python's values.
class LentColumns {
 public:
  LentColumns(const std::vector<std::string>& names, const std::vector<Values>& values)
      : columns(names.size()), binaries_(names.size()) {
    for (std::size_t c = 0; c < columns.size(); ++c) {
      columns[c].name = names[c];
      std::visit([&](const auto& given) { lend(given, c); }, values.at(c));
    }
  }

  std::vector<lockstep::Model::Column> columns;

 private:
  void lend(const nb::capsule& stream, std::size_t c) { columns[c].values = stream_in(stream); }
  void lend(const std::vector<nb::bytes>& given, std::size_t c) {
    for (const nb::bytes& each : given) {
      const auto* first = static_cast<const std::byte*>(each.data());
      binaries_[c].emplace_back(first, first + each.size());
    }
    columns[c].values = std::span<const std::vector<std::byte>>(binaries_[c]);
  }
  void lend(const auto& given, std::size_t c) { columns[c].values = std::span(given.data(), given.size()); }

  std::vector<std::vector<std::vector<std::byte>>> binaries_;
};

// A file's path, an Arrow stream, or names and their columns.
using GivenRows =
    std::variant<std::string, nb::capsule, std::pair<std::vector<std::string>, std::vector<Values>>>;

// Runs `work` on the rows, without the interpreter's lock.
template <class Work>
auto with_rows(const GivenRows& given, const Work& work) {
  std::optional<LentColumns> lent;
  lockstep::Model::Rows rows;
  if (const auto* path = std::get_if<0>(&given)) rows = std::filesystem::path(*path);
  if (const auto* stream = std::get_if<1>(&given)) rows = stream_in(*stream);
  if (const auto* named = std::get_if<2>(&given)) rows = lent.emplace(named->first, named->second).columns;
  const nb::gil_scoped_release unlocked;
  return work(rows);
}

nb::ndarray<nb::numpy, double> predict(const lockstep::Model& model, const GivenRows& given) {
  return array_of(with_rows(given, [&](const lockstep::Model::Rows& rows) {
    if (const auto* columns = std::get_if<0>(&rows)) return model.predict(*columns);
    return rows.index() == 1 ? model.predict_arrow(*std::get<1>(rows))
                             : model.predict_file(std::get<2>(rows));
  }));
}

nb::tuple recommend(const lockstep::Model& model, const GivenRows& given, std::size_t top,
                    const std::optional<std::vector<std::string>>& among) {
  std::vector<std::string> users;
  std::vector<std::int64_t> ranks;
  std::vector<std::string> items;
  std::vector<float> scores;
  for (auto& each : with_rows(given, [&](const auto& rows) { return model.recommend(rows, top, among); })) {
    users.push_back(std::move(each.user));
    ranks.push_back(static_cast<std::int64_t>(each.rank));
    items.push_back(std::move(each.item));
    scores.push_back(each.score);
  }
  return nb::make_tuple(users, array_of(std::move(ranks)), items, array_of(std::move(scores)));
}

nb::tuple embed(const lockstep::Model& model, const GivenRows& given, const std::string& layer) {
  lockstep::Model::Vectors vectors =
      with_rows(given, [&](const auto& rows) { return model.embed(rows, layer); });
  return nb::make_tuple(vectors.width, array_of(std::move(vectors.values)), vectors.users);
}

void bind_model(nb::module_& module) {
  using lockstep::Model;
  nb::class_<Model>(module, "Model")
      .def(nb::init<std::string, std::vector<std::string>>(), kUnlocked)
      .def("task", &Model::task)
      .def("classes", &Model::classes)
      .def("columns", &Model::columns)
      .def("tasks",
           [](const Model& model) {
             nb::list all;
             for (const Model::Task& task : model.tasks())
               all.append(nb::make_tuple(task.name, task.kind, task.classes, task.outputs));
             return all;
           })
      .def("predict", &predict, nb::arg().noconvert())
      .def("recommend", &recommend, nb::arg().noconvert(), nb::arg(), nb::arg().none())
      .def("embed", &embed, nb::arg().noconvert(), nb::arg());
}

}  // namespace

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const kv::Timeout& timeout) {
      PyErr_SetString(PyExc_TimeoutError, timeout.what());
    }
  });
  nb::exception<kv::Lost>(module, "Lost", PyExc_RuntimeError).attr("__module__") = "lockstep";
  bind_options(module);
  bind_stored(module);
  bind_clients(module);
  bind_model(module);
}
