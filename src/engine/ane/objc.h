// Calling Objective-C from C++, with no header of Apple's.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <type_traits>

#include "base/error.h"

namespace propane::engine::ane {

struct Object;
using Id = Object*;

// Looks in Apple's libraries, or the stand-in, which the first call loads. Throws Error.
void* find_symbol(const char* name);

template <class Signature>
Signature* find_function(const char* name) {
  return reinterpret_cast<Signature*>(find_symbol(name));
}

// Throws Error.
Id find_class(const char* name);

// What a method returns lives until the innermost pool of this thread dies. Every call needs one.
class Pool {
 public:
  Pool();
  ~Pool();
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

 private:
  void* token_;
};

struct Release {
  void operator()(Id object) const;
};
using Owned = std::unique_ptr<Object, Release>;

// Makes `object` outlive its pool. Throws DeviceError, naming `what`, if it is nil.
Owned retain(Id object, const char* what);

// Returns T's letter in a method's type encoding. One letter stands for every kind of C pointer.
template <class T>
constexpr char type_code() {
  if constexpr (std::is_void_v<T>) {
    return 'v';
  } else if constexpr (std::is_same_v<T, bool>) {
    return 'B';
  } else if constexpr (std::is_pointer_v<T>) {
    return std::is_same_v<T, Id> ? '@' : '^';
  } else if constexpr (sizeof(T) == 8) {
    return std::is_signed_v<T> ? 'q' : 'Q';
  } else {
    static_assert(std::is_same_v<T, unsigned>);
    return 'I';
  }
}

// A method that has been seen to exist, with the types that it will be called with.
class Selector {
 protected:
  enum class Side { kClass, kInstance };
  // `types` has the result's code, then the arguments'. Throws Error.
  Selector(Side side, const char* class_name, const char* name, const std::string& types);

  template <class Result, class... Args>
  Result send(Id receiver, Args... args) const {
    try {
      // The prototype must be exact: on arm64 a variadic call would pass the arguments elsewhere.
      const auto call = reinterpret_cast<Result (*)(Id, void*, Args...)>(entry_point(receiver));
      return call(receiver, selector_, args...);
    } catch (...) {  // Only this catches an NSException.
      throw DeviceError("{} raised an Objective-C exception", label_);
    }
  }

  Id class_;

 private:
  [[nodiscard]] void* entry_point(Id receiver) const;

  void* selector_;
  std::string label_;  // "-[NSArray count]"
};

template <class Signature>
class Method;

template <class Result, class... Args>
class Method<Result(Args...)> : Selector {
 public:
  Method(const char* class_name, const char* name)
      : Selector(Side::kInstance, class_name, name, {type_code<Result>(), type_code<Args>()...}) {}
  Result operator()(Id receiver, Args... args) const { return send<Result>(receiver, args...); }
};

template <class Signature>
class ClassMethod;

template <class Result, class... Args>
class ClassMethod<Result(Args...)> : Selector {
 public:
  ClassMethod(const char* class_name, const char* name)
      : Selector(Side::kClass, class_name, name, {type_code<Result>(), type_code<Args>()...}) {}
  Result operator()(Args... args) const { return send<Result>(class_, args...); }
};

// Looks up a method that we can do without.
template <class AnyMethod>
std::optional<AnyMethod> if_present(const char* class_name, const char* name) {
  try {
    return AnyMethod(class_name, name);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace propane::engine::ane
