#include "engine/ane/objc.h"

#include <dlfcn.h>

#include <array>
#include <string_view>
#include <vector>

#include "engine/ane/machine.h"

namespace propane::engine::ane {
namespace {

constexpr std::array kAppleLibraries = {
    "/usr/lib/libobjc.A.dylib",
    "/System/Library/Frameworks/CoreFoundation.framework/CoreFoundation",
    "/System/Library/Frameworks/Foundation.framework/Foundation",
    "/System/Library/Frameworks/IOSurface.framework/IOSurface",
    "/System/Library/PrivateFrameworks/AppleNeuralEngine.framework/AppleNeuralEngine",
};

// The libraries are never closed, because a runtime cannot forget its classes.
std::vector<void*> open_libraries() {
  std::vector<const char*> paths(kAppleLibraries.begin(), kAppleLibraries.end());
  if (stand_in_path() != nullptr) paths = {stand_in_path()};
  std::vector<void*> handles;
  for (const char* path : paths) {
    handles.push_back(dlopen(path, RTLD_NOW));
    if (handles.back() == nullptr) throw Error("a library does not load: {}", dlerror());
  }
  return handles;
}

void* look_up(const char* name) {
  static const std::vector<void*> kLibraries = open_libraries();
  for (void* library : kLibraries) {
    if (void* symbol = dlsym(library, name)) return symbol;
  }
  return nullptr;
}

// Converts to a pointer to whichever function it initializes.
struct Function {
  const char* name;
  template <class Signature>
  operator Signature*() const {
    return find_function<Signature>(name);
  }
};

struct Runtime {
  Id (*get_class)(const char*) = Function{"objc_getClass"};
  void* (*register_selector)(const char*) = Function{"sel_registerName"};
  void* (*class_method)(Id, void*) = Function{"class_getClassMethod"};
  void* (*instance_method)(Id, void*) = Function{"class_getInstanceMethod"};
  unsigned (*argument_count)(void*) = Function{"method_getNumberOfArguments"};
  void (*argument_type)(void*, unsigned, char*, size_t) = Function{"method_getArgumentType"};
  void (*result_type)(void*, char*, size_t) = Function{"method_getReturnType"};
  void* (*push_pool)() = Function{"objc_autoreleasePoolPush"};
  void (*pop_pool)(void*) = Function{"objc_autoreleasePoolPop"};
  Id (*retain)(Id) = Function{"objc_retain"};
  void (*release)(Id) = Function{"objc_release"};
  // Apple's runtime has one entry point for all methods. GCC's, under the stand-in, has one each.
  void* send = look_up("objc_msgSend");
  void* (*find_entry)(Id, void*) = send != nullptr
                                       ? nullptr
                                       : find_function<void*(Id, void*)>("objc_msg_lookup");
};

const Runtime& runtime() {
  static const Runtime kRuntime;
  return kRuntime;
}

// Reduces an encoded type to the letters of type_code().
char code_of(std::string_view encoding) {
  const size_t start = encoding.find_first_not_of("rnNoORV");  // Qualifiers, such as const.
  switch (const char code = start == std::string_view::npos ? '?' : encoding[start]) {
    case '#':  // A class.
      return '@';
    case '*':  // A C string.
    case '[':  // An array.
      return '^';
    case 'c':  // BOOL, on other processors than Apple's.
    case 'C': return 'B';
    default: return code;
  }
}

std::string types_of(void* method) {
  std::array<char, 16> text{};  // Its last byte stays zero.
  runtime().result_type(method, text.data(), text.size() - 1);
  std::string types(1, code_of(text.data()));
  // The first two arguments are the receiver and the selector.
  for (unsigned i = 2; i < runtime().argument_count(method); ++i) {
    runtime().argument_type(method, i, text.data(), text.size() - 1);
    types += code_of(text.data());
  }
  return types;
}

}  // namespace

void* find_symbol(const char* name) {
  void* symbol = look_up(name);
  if (symbol == nullptr) throw Error("this system lacks the function {}", name);
  return symbol;
}

Id find_class(const char* name) {
  Id found = runtime().get_class(name);
  if (found == nullptr) throw Error("this system lacks the class {}", name);
  return found;
}

Pool::Pool() : token_(runtime().push_pool()) {}

Pool::~Pool() { runtime().pop_pool(token_); }

void Release::operator()(Id object) const {
  const Pool pool;  // A dying object may autorelease others.
  runtime().release(object);
}

Owned retain(Id object, const char* what) {
  if (object == nullptr) throw DeviceError("the Neural Engine's framework made no {}", what);
  return Owned(runtime().retain(object));
}

Selector::Selector(Side side, const char* class_name, const char* name, const std::string& types)
    : class_(find_class(class_name)),
      selector_(runtime().register_selector(name)),
      label_(fmt::format("{}[{} {}]", side == Side::kClass ? '+' : '-', class_name, name)) {
  const Pool pool;  // The search may initialize the class.
  const auto find = side == Side::kClass ? runtime().class_method : runtime().instance_method;
  void* method = find(class_, selector_);
  if (method == nullptr) throw Error("this system lacks the method {}", label_);
  if (const std::string found = types_of(method); found != types) {
    throw Error("on this system {} has the types {}, not {}", label_, found, types);
  }
}

void* Selector::entry_point(Id receiver) const {
  return runtime().send != nullptr ? runtime().send : runtime().find_entry(receiver, selector_);
}

}  // namespace propane::engine::ane
