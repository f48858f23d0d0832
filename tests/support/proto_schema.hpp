#pragma once

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <boost/pfr/core_name.hpp>

#include <paddock/detail/io/protobuf_structs.hpp>

#include "support/support.hpp"

namespace support {

/// A service's own description of its messages, for checking the structs that stand for them.
class ProtoSchema {
 public:
  /// `source` is what tells grpcurl where the description of `service` is: a server, or .proto files.
  ProtoSchema(const std::string& source, std::string service) : service_(std::move(service)) {
    const TempDir folder;
    const std::string command =
        "grpcurl -protoset-out '" + (folder / "set").string() + "' " + source + " describe " + service_ + " >/dev/null";
    if (std::system(command.c_str()) != 0) missing("grpcurl on PATH");
    for (const File& file : pd::detail::proto::decode<Files>(read_file(folder / "set")).files) {
      for (const Type& type : file.messages) add("." + file.package, type);
      for (const Service& each : file.services) {
        for (const Method& method : each.methods) methods_[file.package + "." + each.name + "/" + method.name] = method;
      }
    }
  }

  /// Each member of a request or of its `Response`, at any depth, that differs from the field of its number in name or
  /// in type. A member's name may end in `_`, or be the start of the field's.
  template <class... Requests>
  [[nodiscard]] std::vector<std::string> faults() const {
    std::vector<std::string> found;
    const auto method = [&](std::string_view name) { return methods_.at(service_ + "/" + std::string(name)); };
    (check_message<Requests>(method(Requests::method).input, found), ...);
    (check_message<typename Requests::Response>(method(Requests::method).output, found), ...);
    return found;
  }

  template <class T>
  [[nodiscard]] std::vector<std::string> faults_as(const std::string& type) const {
    std::vector<std::string> found;
    check_message<T>("." + type, found);
    return found;
  }

 private:
  // From google/protobuf/descriptor.proto.
  enum Kind : std::uint8_t { real64 = 1, real32 = 2, boolean = 8, text = 9, message = 11, bytes = 12, choice = 14 };
  static constexpr int repeated = 3;
  struct Field {
    std::string name{};
    int number = 0;
    int label = 0;
    Kind kind{};
    std::string type{};
    static constexpr std::array tags{1, 3, 4, 5, 6};
  };
  struct Type {
    std::string name{};
    std::vector<Field> fields{};
    std::vector<std::string> nested{};
    static constexpr std::array tags{1, 2, 3};
  };
  struct Method {
    std::string name{};
    std::string input{};
    std::string output{};
    static constexpr std::array tags{1, 2, 3};
  };
  struct Service {
    std::string name{};
    std::vector<Method> methods{};
    static constexpr std::array tags{1, 2};
  };
  struct File {
    std::string package{};
    std::vector<Type> messages{};
    std::vector<Service> services{};
    static constexpr std::array tags{2, 4, 6};
  };
  struct Files {
    std::vector<File> files{};
    static constexpr std::array tags{1};
  };

  void add(const std::string& scope, const Type& type) {
    types_[scope + "." + type.name] = type;
    for (const auto& nested : type.nested) add(scope + "." + type.name, pd::detail::proto::decode<Type>(nested));
  }

  template <class T>
  void check_message(const std::string& type, std::vector<std::string>& found) const {
    if constexpr (!std::is_empty_v<T>) {
      constexpr auto names = boost::pfr::names_as_array<T>();
      const auto& fields = types_.at(type).fields;
      const T sample{};
      std::size_t index = 0;
      pd::detail::proto::for_each_member(sample, [&](auto tag, const auto& member) {
        std::string_view name = names.at(index++);
        if (name.ends_with('_')) name.remove_suffix(1);
        const auto field = std::ranges::find(fields, static_cast<int>(tag), &Field::number);
        if (field == fields.end() || !field->name.starts_with(name) || !fits(member, *field, found)) {
          found.push_back(type + "." + std::string(name));
        }
      });
    }
  }

  template <class T>
  bool fits(const std::optional<T>& /*member*/, const Field& field, std::vector<std::string>& found) const {
    return fits(T{}, field, found);
  }

  template <class T>
  bool fits(const std::vector<T>& /*member*/, Field field, std::vector<std::string>& found) const {
    return std::exchange(field.label, 0) == repeated && fits(T{}, field, found);
  }

  template <class T>
  bool fits(const std::map<std::string, T>& /*member*/, const Field& field, std::vector<std::string>& found) const {
    return fits(std::vector<pd::detail::proto::MapEntry<T>>(), field, found);
  }

  template <class T>
  bool fits(const T& /*member*/, const Field& field, std::vector<std::string>& found) const {
    if (field.label == repeated) return false;
    if constexpr (pd::detail::proto::Message<T>) {
      if (field.kind == message) check_message<T>(field.type, found);
      return field.kind == message;
    } else if constexpr (std::same_as<T, std::string>) {
      return field.kind == text || field.kind == bytes;
    } else if constexpr (std::floating_point<T>) {
      return field.kind == (std::same_as<T, float> ? real32 : real64);
    } else if constexpr (std::same_as<T, bool> || std::is_enum_v<T>) {
      return field.kind == (std::is_enum_v<T> ? choice : boolean);
    } else {
      constexpr std::array varints{3, 4, 5, 13};
      return std::ranges::count(varints, field.kind) == 1;
    }
  }

  std::string service_;
  std::map<std::string, Type> types_;
  std::map<std::string, Method> methods_;
};

}  // namespace support
