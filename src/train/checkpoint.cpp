#include "train/checkpoint.h"

#include <fmt/ranges.h>

#include <array>
#include <cstring>
#include <limits>

#include "base/atomic_file.h"
#include "base/checksum.h"
#include "base/json.h"
#include "base/mapped_file.h"
#include "base/refusal.h"
#include "formats/safetensors.h"
#include "model/config_json.h"

namespace propane::train {
namespace {

// The magic, the version's place and the closing checksum are the same in every version, so that a
// newer file can be told from a damaged one.
struct Prefix {
  std::array<char, 8> magic = {'P', 'R', 'O', 'P', 'C', 'K', 'P', 'T'};
  uint32_t version = kCheckpointVersion;
  uint32_t header_bytes = 0;
};
static_assert(sizeof(Prefix) == 16);

constexpr const char* kRemedy = "delete it to resume from the one before";

constexpr std::array<std::pair<const char*, runtime::TensorSet State::*>, 3> kGroups = {{
    {"weights/", &State::weights},
    {"first_moments/", &State::first_moments},
    {"second_moments/", &State::second_moments},
}};

template <class T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

std::string print_header(const Recipe& recipe, const State& state) {
  const Progress& progress = state.progress;
  JsonValue json = {
      {"step", progress.step}, {"loss", progress.loss}, {"val_loss", progress.val_loss}};
  if (const auto& scale = progress.loss_scale) {
    json["loss_scale"] = {{"value", scale->value}, {"calm_steps", scale->calm_steps}};
  }
  if (progress.initial_val_loss) json["initial_val_loss"] = progress.initial_val_loss;
  if (const auto& best = progress.best) {
    json["best"] = {{"step", best->step},
                    {"val_loss", best->val_loss},
                    {"validations_since", best->validations_since},
                    {"windows", best->windows}};
  }
  if (!state.peaks.empty()) json["peaks"] = state.peaks;
  json["config"] = JsonValue::parse(model::print_config(recipe.config));
  json["fixed"] = recipe.fixed;
  json["adjustable"] = recipe.adjustable;
  std::string text = json_page(json);
  text.resize(round_up(std::ssize(text), 8), ' ');
  return text;
}

Progress read_progress(const Json& json) {
  Progress progress{.step = json["step"].integer()};
  if (!json["loss"].is_null()) progress.loss = json["loss"].number();
  if (!json["val_loss"].is_null()) progress.val_loss = json["val_loss"].number();
  if (const Json scale = json["loss_scale"]; !scale.is_null()) {
    progress.loss_scale = {
        static_cast<float>(scale["value"].number(LossScale::kLowest, LossScale::kHighest)),
        scale["calm_steps"].integer(0, LossScale::kCalmStepsToGrow)};
  }
  if (const Json loss = json["initial_val_loss"]; !loss.is_null())
    progress.initial_val_loss = loss.number();
  if (const Json best = json["best"]; !best.is_null()) {
    progress.best = {best["step"].integer(1, progress.step), best["val_loss"].number(),
                     best["validations_since"].integer(0, progress.step),
                     best["windows"].integer()};
  }
  return progress;
}

// Only the keys that were saved count, since a later version may know more.
std::vector<std::string> differences(const Json& saved, const Json& now, std::string_view prefix) {
  std::vector<std::string> found;
  for (const std::string& key : saved.keys()) {
    if (saved[key].dump() == now[key].dump()) continue;
    const char* ranks = key == kRowsPerStepKey ? " (over all ranks)" : "";
    found.push_back(fmt::format("{}{} was {} and is now {}{}", prefix, key, saved[key].dump(),
                                now[key].dump(), ranks));
  }
  return found;
}

void compare(const Json& header, const Recipe& recipe, const std::string& source,
             const Notify& notify) {
  const auto flags = [&](const char* group, const JsonValue& now) {
    JsonValue saved = JsonValue::object();
    for (const auto& [key, value] : recipe.implied.items()) {
      if (now.contains(key)) saved[key] = value;
    }
    if (!header[group].keys().empty()) saved.update(JsonValue::parse(header[group].dump()));
    const auto as_json = [&](const JsonValue& value) {
      return Json::parse(json_line(value), source, kRemedy);
    };
    return differences(as_json(saved), as_json(now), recipe.key_prefix);
  };
  std::vector<std::string> found = flags("fixed", recipe.fixed);
  if (found.empty()) {
    const model::Config saved = model::parse_config(header["config"].dump(), source);
    for (const std::string& change : model::config_differences(saved, recipe.config)) {
      found.push_back("the model's " + change);
    }
  }
  if (!found.empty()) {
    throw Refusal(fmt::format("{}: belongs to another run: {}", source, fmt::join(found, ", ")),
                  {advise("resume with the flags and files of that run"), another_output()});
  }
  for (const std::string& change : flags("adjustable", recipe.adjustable)) notify(change);
}

// Returns the header and the tensors of a file that is whole.
std::pair<std::string_view, Bytes> unwrap(Bytes file, const std::string& source) {
  const auto damaged = [&](const char* cause) {
    return DamagedCheckpoint("{}: is damaged ({})", source, cause);
  };
  Prefix prefix;
  uint64_t checksum = 0;
  if (file.size() < sizeof(prefix) + sizeof(checksum)) throw damaged("it is cut short");
  const Bytes body = file.first(file.size() - sizeof(checksum));
  std::memcpy(&prefix, body.data(), sizeof(prefix));
  std::memcpy(&checksum, body.data() + body.size(), sizeof(checksum));
  if (prefix.magic != Prefix().magic) throw damaged("it does not start as a checkpoint does");
  if (Checksum().add(body).value() != checksum) throw damaged("its checksum does not match");
  if (prefix.version != kCheckpointVersion) {
    throw Error(
        "{}: is in version {} of the checkpoint format, and this propane reads version {}; "
        "resume it with a newer propane",
        source, prefix.version, kCheckpointVersion);
  }
  if (prefix.header_bytes > body.size() - sizeof(prefix)) throw damaged("its header is too long");
  return {{reinterpret_cast<const char*>(body.data()) + sizeof(prefix), prefix.header_bytes},
          body.subspan(sizeof(prefix) + prefix.header_bytes)};
}

}  // namespace

void write_checkpoint(const std::filesystem::path& path, const Recipe& recipe, const State& state) {
  AtomicFile file(path);
  print_checkpoint(recipe, state, [&](Bytes piece) { file.write(piece); });
  file.commit();
}

void read_checkpoint(const std::filesystem::path& path, const Recipe& recipe, State& state,
                     const Notify& notify) {
  parse_checkpoint(MappedFile(path).bytes(), path.string(), recipe, state, notify);
}

std::string read_checkpoint_header(const std::filesystem::path& path) {
  return std::string(unwrap(MappedFile(path).bytes(), path.string()).first);
}

void print_checkpoint(const Recipe& recipe, const State& state,
                      const std::function<void(Bytes)>& write) {
  std::vector<formats::TensorToWrite> tensors;
  for (const auto& [group, set] : kGroups) {
    for (const graph::Parameter& parameter : state.weights.parameters()) {
      tensors.push_back({group + parameter.name, parameter.shape, (state.*set)[parameter]});
    }
  }
  Checksum checksum;
  const auto sink = [&](Bytes piece) {
    checksum.add(piece);
    write(piece);
  };
  const std::string header = print_header(recipe, state);
  sink(bytes_of(Prefix{.header_bytes = static_cast<uint32_t>(header.size())}));
  sink(std::as_bytes(std::span(header)));
  formats::write_safetensors(tensors, sink);
  write(bytes_of(checksum.value()));
}

void parse_checkpoint(Bytes file, const std::string& source, const Recipe& recipe, State& state,
                      const Notify& notify) {
  const auto [header_text, tensor_bytes] = unwrap(file, source);
  const Json header = Json::parse(header_text, source, kRemedy);
  compare(header, recipe, source, notify);
  state.progress = read_progress(header);
  if (const Json peaks = header["peaks"]; !peaks.is_null()) {
    for (const std::string& name : peaks.keys()) {
      state.peaks[name] =
          static_cast<float>(peaks[name].number(0, std::numeric_limits<float>::max()));
    }
  }
  const formats::Safetensors tensors(tensor_bytes, source);
  for (const auto& [group, set] : kGroups) {
    for (const graph::Parameter& parameter : state.weights.parameters()) {
      tensors.read(group + parameter.name, parameter.shape, (state.*set)[parameter]);
    }
  }
}

bool is_checkpoint(const std::filesystem::path& path) {
  const auto magic = Prefix().magic;
  return is_regular_file(path) &&
         MappedFile(path).text().starts_with(std::string_view(magic.data(), magic.size()));
}

CheckpointWeights::CheckpointWeights(const std::filesystem::path& path) : file_(path) {
  const auto [text, tensors] = unwrap(file_.bytes(), file_.name());
  file_.release(file_.bytes());
  const Json header = Json::parse(text, file_.name(), "use another checkpoint");
  tensors_ = tensors;
  config_ = model::parse_config(header["config"].dump(), file_.name());
  residual_scale_ = static_cast<float>(header["fixed"]["residual-scale"].number());
  const Json rank = header["fixed"]["lora-rank"];
  holds_adapter_ = !rank.is_null() && rank.integer() > 0;
}

formats::StoredWeights CheckpointWeights::map(std::span<const graph::Parameter> parameters) const {
  const formats::Safetensors tensors(tensors_, file_.name());
  formats::StoredWeights weights{.files = {file_}};
  for (const graph::Parameter& parameter : parameters) {
    const std::string name = kGroups[0].first + parameter.name;
    const DType dtype = tensors.require(name, parameter.shape);
    weights.tensors[parameter.name] = {.data = tensors.tensors().at(name).data,
                                       .dtype = dtype,
                                       .factor = parameter.ends_branch ? residual_scale_ : 1};
  }
  return weights;
}

}  // namespace propane::train
