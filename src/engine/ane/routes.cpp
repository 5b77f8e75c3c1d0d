#include "engine/ane/routes.h"

#include "engine/ane/staging.h"
#include "mil/weight_file.h"

namespace propane::engine::ane {
namespace {

constexpr unsigned kQos = 21;  // QOS_CLASS_DEFAULT

// This follows maderix/ANE, mechramc/Orion and 0xCopy/ANE. Options may be empty, but never nil.
class InMemoryModel final : public Model {
 public:
  struct Api {
    static constexpr const char* kModel = "_ANEInMemoryModel";
    ClassMethod<Id(Id, Id, Id)> describe{"_ANEInMemoryModelDescriptor",
                                         "modelWithMILText:weights:optionsPlist:"};
    ClassMethod<Id(Id)> create{kModel, "inMemoryModelWithDescriptor:"};
    Method<Id()> identifier{kModel, "hexStringIdentifier"};
    Method<bool(unsigned, Id, Id*)> compile{kModel, "compileWithQoS:options:error:"};
    Method<bool(unsigned, Id, Id*)> load{kModel, "loadWithQoS:options:error:"};
    Method<bool(unsigned, Id*)> unload{kModel, "unloadWithQoS:error:"};
    Method<Id()> attributes{kModel, "modelAttributes"};
    Method<bool(unsigned, Id, Id, Id*)> evaluate{kModel, "evaluateWithQoS:options:request:error:"};
    std::optional<Method<void()>> purge = if_present<Method<void()>>(kModel, "purgeCompiledModel");
    Owned options = retain(make_dictionary(), "dictionary");
  };

  InMemoryModel(std::shared_ptr<const Api> api, const Source& source)
      : api_(std::move(api)),
        model_(create(source)),
        folder_(temporary_folder() / folder_name(), source.mil_text, source.weight_file) {}

  bool is_cached() override { return false; }
  Status compile() override { return attempt(api_->compile, model(), kQos, options()); }
  void purge() override {
    if (api_->purge) (*api_->purge)(model());
  }
  Status load() override { return attempt(api_->load, model(), kQos, options()); }
  Status unload() override { return attempt(api_->unload, model(), kQos); }
  Id attributes() override { return api_->attributes(model()); }
  Status evaluate(Id request) override {
    return attempt(api_->evaluate, model(), kQos, options(), request);
  }

 private:
  [[nodiscard]] Id model() const { return model_.get(); }
  [[nodiscard]] Id options() const { return api_->options.get(); }

  [[nodiscard]] Owned create(const Source& source) const {
    Id weights = make_dictionary();
    if (!source.weight_file.empty()) {
      // The framework takes this dictionary's first key for the data's. So it is built by the same
      // call, in the same order, as the literal in the projects that have run.
      Id file =
          make_dictionary({{"offset", make_number(0)}, {"data", make_data(source.weight_file)}});
      weights = make_dictionary({{std::string(mil::kWeightPath), file}});
    }
    Id text = make_data(std::as_bytes(std::span(source.mil_text)));
    const Owned descriptor = retain(api_->describe(text, weights, nullptr), "model descriptor");
    return retain(api_->create(descriptor.get()), "model");
  }

  // We remove this folder afterwards, so it must be a plain name inside the temporary one.
  [[nodiscard]] std::string folder_name() const {
    std::string name = string_of(api_->identifier(model())).value_or("");
    if (name.empty() || name.starts_with('.') || name.find('/') != std::string::npos) {
      throw DeviceError("the Neural Engine's framework named a model '{}'", name);
    }
    return name;
  }

  std::shared_ptr<const Api> api_;
  Owned model_;
  StagingFolder folder_;
};

// This follows incoai/splash. Here the quality of service comes after the options.
class ClientModel final : public Model {
 public:
  struct Api {
    static constexpr const char* kClient = "_ANEClient";
    using Step = Method<bool(Id, Id, unsigned, Id*)>;
    ClassMethod<Id(Id, Id)> create{"_ANEModel", "modelAtURL:key:"};
    Method<Id()> attributes{"_ANEModel", "modelAttributes"};
    ClassMethod<Id()> connect{kClient, "sharedConnection"};
    Method<bool(Id)> is_cached{kClient, "compiledModelExistsFor:"};
    Method<void(Id)> purge{kClient, "purgeCompiledModel:"};
    Step compile{kClient, "compileModel:options:qos:error:"};
    Step load{kClient, "loadModel:options:qos:error:"};
    Step unload{kClient, "unloadModel:options:qos:error:"};
    Method<bool(Id, Id, Id, unsigned, Id*)> evaluate{
        kClient, "evaluateWithModel:options:request:qos:error:"};
    Owned client = retain(connect(), "connection to its service");
    Owned options = retain(make_dictionary(), "dictionary");
  };

  // The same program gets the same path and key in every process, and so finds its compilation.
  ClientModel(std::shared_ptr<const Api> api, const Source& source)
      : api_(std::move(api)),
        folder_(temporary_folder() / ("propane-" + source.hash), source.mil_text,
                source.weight_file),
        model_(retain(api_->create(make_folder_url(folder_.path()), make_string(source.hash)),
                      "model")) {}

  bool is_cached() override { return api_->is_cached(client(), model()); }
  Status compile() override {
    Id as_mil = make_dictionary({{"kANEFModelType", make_string("kANEFModelMIL")},
                                 {"kANEFNetPlistFilenameKey", make_string("model.mil")}});
    return attempt(api_->compile, client(), model(), as_mil, kQos);
  }
  void purge() override { api_->purge(client(), model()); }
  Status load() override { return attempt(api_->load, client(), model(), options(), kQos); }
  Status unload() override { return attempt(api_->unload, client(), model(), options(), kQos); }
  Id attributes() override { return api_->attributes(model()); }
  Status evaluate(Id request) override {
    return attempt(api_->evaluate, client(), model(), options(), request, kQos);
  }

 private:
  [[nodiscard]] Id client() const { return api_->client.get(); }
  [[nodiscard]] Id model() const { return model_.get(); }
  [[nodiscard]] Id options() const { return api_->options.get(); }

  std::shared_ptr<const Api> api_;
  StagingFolder folder_;
  Owned model_;
};

template <class AnyModel>
ModelMaker open() {
  const Pool pool;
  return [api = std::make_shared<const typename AnyModel::Api>()](const Source& source) {
    return std::make_unique<AnyModel>(api, source);
  };
}

}  // namespace

ModelMaker open_route(Route route) {
  return route == Route::kInMemory ? open<InMemoryModel>() : open<ClientModel>();
}

}  // namespace propane::engine::ane
