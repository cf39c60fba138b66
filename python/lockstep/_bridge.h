#pragma once

// What _native.pyx needs of C++, and Cython cannot say.

#include <Python.h>

#include <lockstep/kv.h>
#include <lockstep/model.h>

namespace lockstep::bridge {

// Python's own error is set.
struct Interrupted {};

// Lets Ctrl-C end a wait.
inline void check_signals() {
  const PyGILState_STATE before = PyGILState_Ensure();
  const bool is_interrupted = PyErr_CheckSignals() != 0;
  PyGILState_Release(before);
  if (is_interrupted) throw Interrupted();
}

inline kv::Connection connection(std::string coordinator, std::string token, std::string token_file,
                                 std::int64_t milliseconds) {
  return {std::move(coordinator), std::move(token), std::move(token_file),
          std::chrono::milliseconds(milliseconds), check_signals};
}

// Call it inside a catch block.
inline void set_python_error(PyObject* lost) {
  const auto set = [](PyObject* kind, std::string_view text) {
    PyObject* const message = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace");
    if (message != nullptr) PyErr_SetObject(kind, message);
    Py_XDECREF(message);
  };
  try {
    throw;
  } catch (const Interrupted&) {
    return;
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::invalid_argument& error) {
    set(PyExc_ValueError, error.what());
  } catch (const kv::Timeout& error) {
    set(PyExc_TimeoutError, error.what());
  } catch (const kv::Lost& error) {
    set(lost, error.what());
  } catch (const std::exception& error) {
    set(PyExc_RuntimeError, error.what());
  }
}

// Rows for a Model. Arrays and streams are borrowed, and texts are held here.
class LentRows {
 public:
  void use_file(const std::string& path) { rows = std::filesystem::path(path); }
  void use_stream(ArrowArrayStream* stream) { rows = stream; }

  void add_stream(const std::string& name, ArrowArrayStream* stream) { columns().push_back({name, stream}); }
  template <class T>
  void add_array(const std::string& name, const T* values, std::size_t size) {
    columns().push_back({name, std::span(values, size)});
  }
  void add_texts(const std::string& name, const std::vector<std::string>& texts) {
    add_array(name, texts_.emplace_back(texts).data(), texts.size());
  }
  void add_binaries(const std::string& name, const std::vector<std::string>& values) {
    auto& held = binaries_.emplace_back();
    held.reserve(values.size());
    for (const std::string& value : values) {
      const auto bytes = std::as_bytes(std::span(value));
      held.emplace_back(bytes.begin(), bytes.end());
    }
    add_array(name, held.data(), held.size());
  }

  std::vector<double> predicted_by(const Model& model) const {
    if (const auto* columns = std::get_if<0>(&rows)) return model.predict(*columns);
    return rows.index() == 1 ? model.predict_arrow(*std::get<1>(rows))
                             : model.predict_file(std::get<2>(rows));
  }

  Model::Rows rows;

 private:
  std::vector<Model::Column>& columns() { return std::get<0>(rows); }

  std::vector<std::vector<std::string>> texts_;
  std::vector<std::vector<std::vector<std::byte>>> binaries_;
};

}  // namespace lockstep::bridge
