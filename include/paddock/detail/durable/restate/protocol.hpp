#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <boost/endian/conversion.hpp>

#include <paddock/detail/io/protobuf_structs.hpp>
#include <paddock/durable/error.hpp>

// The messages that paddock uses from version 7 of Restate's service protocol. `type` is a message's number in its
// frame.
namespace paddock::detail::restate {

inline constexpr int protocol_version = 7;
inline constexpr const char* invocation_type = "application/vnd.restate.invocation.v7";
inline constexpr const char* manifest_type = "application/vnd.restate.endpointmanifest.v4+json";

inline constexpr std::uint16_t first_command_type = 0x0400;
inline constexpr std::uint16_t first_notification_type = 0x8000;
inline constexpr std::uint32_t cancel_signal = 1;

struct Value {
  std::string content{};
};

struct Fault {
  std::uint32_t code = 0;  ///< An HTTP status.
  std::string message{};
};

struct Start {
  std::uint32_t known_entries = 0;
  std::string key{};
  static constexpr std::array tags{3, 6};
  static constexpr std::uint16_t type = 0x0000;
};

struct Future {
  std::string completions{};  ///< Packed varints, as is `signals`.
  std::string signals{};
  int combinator = 1;  ///< Waits for the first to complete.
  static constexpr std::array tags{1, 2, 5};
};

struct Suspension {
  Future awaiting{};
  static constexpr std::array tags{4};
  static constexpr std::uint16_t type = 0x0001;
};

/// Ends an attempt, which the server then repeats.
struct Retry {
  std::uint32_t code = 0;
  std::string message{};
  std::optional<std::uint64_t> delay_ms{};
  static constexpr std::array tags{1, 2, 8};
  static constexpr std::uint16_t type = 0x0002;
};

struct End {
  static constexpr std::uint16_t type = 0x0003;
};

struct ProposeRunCompletion {
  std::uint32_t id = 0;
  std::optional<std::string> value{};
  std::optional<Fault> fault{};
  static constexpr std::array tags{1, 14, 15};
  static constexpr std::uint16_t type = 0x0005;
};

struct AwaitingOn {
  Future awaiting{};
  bool executing = true;
  static constexpr std::uint16_t type = 0x0006;
};

/// The fields that all notifications share.
struct Notification {
  std::optional<std::uint32_t> id{};
  std::optional<std::uint32_t> signal{};
  std::optional<Value> value{};
  std::optional<Fault> fault{};
  static constexpr std::array tags{1, 2, 5, 6};
};

// In each command, `id` is the id of the notification that completes it.

struct InputCommand {
  Value value{};
  static constexpr std::array tags{14};
  static constexpr std::uint16_t type = 0x0400;
};

struct OutputCommand {
  std::optional<Value> value{};
  std::optional<Fault> fault{};
  static constexpr std::array tags{14, 15};
  static constexpr std::uint16_t type = 0x0401;
};

struct GetPromise {
  std::string key{};
  std::uint32_t id = 0;
  static constexpr std::array tags{1, 11};
  static constexpr std::uint16_t type = 0x0409;
};

struct CompletePromise {
  std::string key{};
  std::optional<Value> value{};
  std::uint32_t id = 0;
  static constexpr std::array tags{1, 2, 11};
  static constexpr std::uint16_t type = 0x040B;
};

struct SleepCommand {
  std::int64_t wake_unix_ms = 0;
  std::string name{};
  std::uint32_t id = 0;
  static constexpr std::array tags{1, 12, 11};
  static constexpr std::uint16_t type = 0x040C;
};

struct CallCommand {
  std::string service{};
  std::string handler{};
  std::string parameter{};
  std::string key{};
  std::string name{};
  std::uint32_t invocation_id = 0;  ///< The id of a second notification, which names the new invocation.
  std::uint32_t id = 0;
  static constexpr std::array tags{1, 2, 3, 5, 12, 10, 11};
  static constexpr std::uint16_t type = 0x040D;
};

struct RunCommand {
  std::string name{};
  std::uint32_t id = 0;
  static constexpr std::array tags{12, 11};
  static constexpr std::uint16_t type = 0x0411;
};

/// A frame is a 16-bit type, 16 bits of flags and a 32-bit length, followed by the message.
struct Frame {
  static constexpr std::size_t header_bytes = 8;
  static constexpr std::size_t length_offset = 4;

  std::uint16_t type = 0;
  std::string_view body{};

  template <class Message>
  static std::string of(const Message& message) {
    const std::string bytes = proto::encode(message);
    std::array<unsigned char, header_bytes> header{};
    boost::endian::store_big_u16(header.data(), Message::type);
    boost::endian::store_big_u32(&header[length_offset], static_cast<std::uint32_t>(bytes.size()));
    return std::string(header.begin(), header.end()) + bytes;
  }

  /// Removes the first frame from `bytes`.
  static Frame take(std::string_view& bytes) {
    const auto* header = reinterpret_cast<const unsigned char*>(bytes.data());
    const bool has_header = bytes.size() >= header_bytes;
    const std::size_t length = has_header ? boost::endian::load_big_u32(header + length_offset) : 0;
    if (!has_header || length > bytes.size() - header_bytes)
      throw durable::EngineError("Restate's request is cut short");
    const Frame frame{boost::endian::load_big_u16(header), bytes.substr(header_bytes, length)};
    bytes.remove_prefix(header_bytes + length);
    return frame;
  }
};

}  // namespace paddock::detail::restate
