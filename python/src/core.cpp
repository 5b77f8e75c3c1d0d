// propane._core: the public C++ and C interfaces as they are. The package checks and shapes them.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <propane/engine.h>
#include <propane/propane.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace nb = nanobind;
using namespace nb::literals;

namespace {

using Flags = std::vector<std::pair<std::string, nb::bytes>>;
using ConstBytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using MutableBytes = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Matrix = nb::ndarray<const float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Kind = propane::Exception::Kind;

// A message may quote a path or a file that is not UTF-8.
nb::object to_text(const std::string& bytes) {
  return nb::bytes(bytes.data(), bytes.size()).attr("decode")("utf-8", "backslashreplace");
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const propane::Exception& error) {
    const char* name = error.kind() == Kind::kDevice ? "DeviceError" : "Error";
    const nb::object type = nb::module_::import_("propane._errors").attr(name);
    PyErr_SetObject(type.ptr(), to_text(error.what()).ptr());
  }
}

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release release;
  return work();
}

// Calls Python from a job that runs without the GIL. Python's own handler only records a signal,
// so each call also acts on those. The first exception is kept until the job has wound down.
class Job {
 public:
  explicit Job(const Flags& flags) {
    for (const auto& [name, value] : flags) {
      options_.emplace_back(name, std::string(value.c_str(), value.size()));
    }
  }

  // Returns whether to go on.
  template <class Callback>
  bool call(const Callback& callback) {
    const nb::gil_scoped_acquire acquire;
    // Signals are checked first, or one would cut short the callback that reports a finished step.
    if (PyErr_CheckSignals() != 0) keep(std::make_exception_ptr(nb::python_error()));
    try {
      if (!done_) done_ = !callback();
    } catch (const nb::python_error&) {
      done_ = true;
      keep(std::current_exception());
    }
    return !done_ && !raised_;
  }

  propane::ShouldStop should_stop() {
    return [this] { return !call([] { return true; }); };
  }

  propane::OnNotice on_notice(nb::handle notify) {
    return [this, notify](const std::string& notice) {
      call([&] { return notify(to_text(notice)).is_valid(); });
      rethrow();  // A notice has no other way to ask for a stop.
    };
  }

  void rethrow() const {
    if (raised_) std::rethrow_exception(raised_);
  }

  // The work's own failure comes first: it may be that of the save.
  template <class Work>
  auto run(const Work& work) {
    auto result = without_gil([&] { return work(options_); });
    rethrow();
    return result;
  }

 private:
  void keep(const std::exception_ptr& exception) {
    if (!raised_) raised_ = exception;
  }

  propane::Options options_;
  std::exception_ptr raised_;
  bool done_ = false;  // A callback has raised or has said to stop, so none is called again.
};

nb::dict fields_of(const propane::Step& step) {
  nb::dict fields;
  fields["step"] = step.step;
  fields["steps"] = step.steps;
  fields["loss"] = step.loss;
  fields["learning_rate"] = step.learning_rate;
  fields["grad_norm"] = step.grad_norm;
  fields["step_ms"] = step.step_ms;
  fields["tokens_per_s"] = step.tokens_per_s;
  fields["val_loss"] = step.val_loss;
  fields["loss_scale"] = step.loss_scale;
  fields["sample"] = step.sample ? to_text(*step.sample) : nb::none();
  return fields;
}

nb::tuple train(const Flags& flags, nb::handle on_step, nb::handle notify) {
  Job job(flags);
  const auto report = [&](const propane::Step& step) {
    return job.call([&] { return nb::cast<bool>(on_step(fields_of(step))); });
  };
  const propane::TrainResult result = job.run([&](const propane::Options& options) {
    return propane::train(options, {report, job.on_notice(notify), job.should_stop()});
  });
  return nb::make_tuple(result.steps, result.loss, result.val_loss, result.device, result.stopped,
                        result.initial_val_loss, result.best_step, result.best_val_loss);
}

std::function<void(int64_t, int64_t)> report_progress(Job& job, nb::handle on_progress) {
  return [&job, on_progress](int64_t done, int64_t total) {
    job.call([&] { return on_progress(done, total).is_valid(); });
    job.rethrow();
  };
}

// `model` may be null, and the flags then name one.
nb::tuple evaluate(propane::Model* model, const Flags& flags, nb::handle on_progress,
                   nb::handle notify) {
  Job job(flags);
  const propane::EvaluateCallbacks callbacks{report_progress(job, on_progress),
                                             job.on_notice(notify)};
  const propane::EvaluateResult result = job.run([&](const propane::Options& options) {
    return model != nullptr ? model->evaluate(options, callbacks)
                            : propane::evaluate(options, callbacks);
  });
  return nb::make_tuple(result.loss, result.tokens, result.device, result.token_accuracy,
                        result.exact_match);
}

nb::tuple fields_of(const propane::GenerateResult& result) {
  return nb::make_tuple(to_text(result.text), result.ids, result.prompt_ids, result.finish,
                        result.device);
}

propane::GenerateCallbacks report_text(Job& job, nb::handle on_text, nb::handle notify) {
  const auto report = [&job, on_text](const std::string& text) {
    return job.call([&] { return nb::cast<bool>(on_text(to_text(text))); });
  };
  return {report, job.on_notice(notify), job.should_stop()};
}

nb::tuple generate(const Flags& flags, nb::handle on_text, nb::handle notify) {
  Job job(flags);
  return fields_of(job.run([&](const propane::Options& options) {
    return propane::generate(options, report_text(job, on_text, notify));
  }));
}

propane::Model load(const Flags& flags, nb::handle notify) {
  Job job(flags);
  return job.run([&](const propane::Options& options) {
    return propane::Model(options, job.on_notice(notify));
  });
}

nb::list generate_batch(propane::Model& model, const std::vector<std::string>& prompts,
                        const Flags& flags, nb::handle on_text, nb::handle notify) {
  Job job(flags);
  const auto report = [&](size_t index, const std::string& text) {
    return job.call([&] { return nb::cast<bool>(on_text(index, to_text(text))); });
  };
  const auto results = job.run([&](const propane::Options& options) {
    return model.generate_batch(prompts, options,
                                {report, job.on_notice(notify), job.should_stop()});
  });
  nb::list list;
  for (const propane::GenerateResult& result : results) list.append(fields_of(result));
  return list;
}

nb::tuple chat(propane::Model& model, const std::vector<std::pair<std::string, std::string>>& said,
               const Flags& flags, nb::handle on_text, nb::handle notify) {
  std::vector<propane::Message> messages;
  messages.reserve(said.size());
  for (const auto& [role, content] : said) messages.push_back({role, content});
  Job job(flags);
  return fields_of(job.run([&](const propane::Options& options) {
    return model.chat(messages, options, report_text(job, on_text, notify));
  }));
}

nb::list export_to(propane::Model& model, const Flags& flags, nb::handle on_progress,
                   nb::handle notify) {
  Job job(flags);
  const auto files = job.run([&](const propane::Options& options) {
    return model.export_to(options, {report_progress(job, on_progress), job.on_notice(notify)});
  });
  nb::list list;
  for (const auto& file : files) list.append(nb::bytes(file.c_str()));
  return list;
}

void require(propane_status status) {
  if (status == PROPANE_OK) return;
  if (status == PROPANE_ERROR_MEMORY) throw std::bad_alloc();
  if (status == PROPANE_ERROR_INTERNAL) throw std::runtime_error(propane_last_error());
  std::string message = propane_last_error();
  // The name of a C function means nothing to a caller in Python.
  const size_t colon = message.find(": ");
  if (message.starts_with("propane_") && colon != std::string::npos) message.erase(0, colon + 2);
  throw propane::Exception(status == PROPANE_ERROR_DEVICE ? Kind::kDevice : Kind::kInvalid,
                           message);
}

// Owns a handle of the C interface.
template <class T, void (*free_handle)(T*)>
class Handle {
 public:
  template <class Make>
  explicit Handle(const Make& make) {
    T* made = nullptr;
    require(without_gil([&] { return make(&made); }));
    handle_.reset(made);
  }

  [[nodiscard]] T* get() const { return handle_.get(); }

 private:
  std::unique_ptr<T, void (*)(T*)> handle_{nullptr, free_handle};
};

using Engine = Handle<propane_engine, propane_engine_free>;
using Program = Handle<propane_program, propane_program_free>;
using Weights = Handle<propane_weights, propane_weights_free>;
using Findings = Handle<propane_findings, propane_findings_free>;

Engine open_engine(const char* device, const std::optional<std::string>& chip,
                   const std::optional<std::string>& numerics) {
  return Engine([&](propane_engine** made) {
    return propane_engine_open(device, chip ? chip->c_str() : nullptr,
                               numerics ? numerics->c_str() : nullptr, made);
  });
}

Program compile(const Engine& engine, const char* text,
                const std::vector<std::pair<std::string, nb::bytes>>& weights) {
  std::vector<propane_weight_file> files;
  files.reserve(weights.size());
  for (const auto& [path, data] : weights)
    files.push_back({path.c_str(), data.data(), data.size()});
  return Program([&](propane_program** made) {
    return propane_compile_files(engine.get(), text, files.data(), files.size(), made);
  });
}

template <const propane_port* (*port_at)(const propane_program*, size_t)>
nb::list list_ports(const Program& program) {
  nb::list ports;
  for (size_t i = 0; const propane_port* port = port_at(program.get(), i); ++i) {
    const std::vector<int64_t> shape(port->shape, port->shape + port->rank);
    ports.append(nb::make_tuple(port->name, port->dtype, shape));
  }
  return ports;
}

void run(const Program& program, const std::vector<std::pair<std::string, ConstBytes>>& inputs,
         const std::vector<std::pair<std::string, MutableBytes>>& outputs) {
  const nb::gil_scoped_release release;
  for (const auto& [name, array] : inputs) {
    require(propane_write(program.get(), name.c_str(), array.data(), array.size()));
  }
  require(propane_evaluate(program.get()));
  for (const auto& [name, array] : outputs) {
    require(propane_read(program.get(), name.c_str(), array.data(), array.size()));
  }
}

// These two keep the GIL, which stands in for a lock on the handle.
uint64_t add(const Weights& weights, const char* dtype, const ConstBytes& data) {
  uint64_t offset = 0;
  require(propane_weights_add(weights.get(), dtype, data.data(), data.size(), &offset));
  return offset;
}

std::pair<uint64_t, uint64_t> add_quantized(const Weights& weights, const Matrix& matrix) {
  std::pair<uint64_t, uint64_t> offsets;
  require(propane_weights_add_quantized(weights.get(), matrix.data(), matrix.shape(0),
                                        matrix.shape(1), &offsets.first, &offsets.second));
  return offsets;
}

nb::list check(const char* text, const char* chip) {
  const Findings findings([&](propane_findings** made) { return propane_check(text, chip, made); });
  nb::list list;
  for (size_t i = 0; i < propane_findings_count(findings.get()); ++i) {
    const propane_finding& found = *propane_findings_at(findings.get(), i);
    list.append(nb::make_tuple(found.rule, found.is_error, found.line, to_text(found.message),
                               found.rewrite, found.chips, found.grade));
  }
  return list;
}

}  // namespace

NB_MODULE(_core, module) {
  // A program that a daemon thread or a test runner holds at exit is no leak of ours.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);

  module.def("version", propane_version);
  module.def("train", train);
  module.def("evaluate", evaluate, "model"_a.none(), "flags"_a, "on_progress"_a, "notify"_a);
  module.def("generate", generate);
  module.def("load", load);
  module.def("check", check);
  module.def("open_engine", open_engine, "device"_a, "chip"_a.none(), "numerics"_a.none());
  module.def("new_weights", [] { return Weights(propane_weights_new); });

  nb::class_<propane::Model>(module, "Model")
      .def("generate", generate_batch)
      .def("chat", chat)
      .def("export", export_to);
  nb::class_<Program>(module, "Program")
      .def("inputs", list_ports<propane_input>)
      .def("outputs", list_ports<propane_output>)
      .def("run", run, "inputs"_a, "outputs"_a.noconvert());
  nb::class_<Engine>(module, "Engine")
      .def("compile", compile)
      .def("compile_count", [](const Engine& e) { return propane_engine_compile_count(e.get()); });
  nb::class_<Weights>(module, "Weights")
      .def("add", add)
      .def("add_quantized", add_quantized)
      .def("data", [](const Weights& weights) {
        return nb::bytes(propane_weights_data(weights.get()), propane_weights_size(weights.get()));
      });
}
