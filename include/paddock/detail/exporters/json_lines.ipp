#pragma once

#include <paddock/exporters/json_lines.hpp>

#include <cerrno>
#include <string>
#include <system_error>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/tracing/trace_json.hpp>

namespace paddock {
namespace detail {

[[noreturn]] inline void fail_trace_log(const std::filesystem::path& file, int error) {
  throw UserError(concat({"cannot write traces to '", file.string(), "': ", std::generic_category().message(error)}));
}

inline Fd open_trace_log(const std::filesystem::path& file) {
  Fd log = os::open(file, Open::read_write | Open::append | Open::create);
  if (!log) fail_trace_log(file, errno);
  return log;
}

/// Appends all of `lines`, or none of them if the disk is full. The file is opened each time, so that it can be
/// rotated.
inline void append_to_trace_log(const std::filesystem::path& file, std::string lines) {
  const Fd log = open_trace_log(file);
  os::lock(log);
  const auto end = os::seek(log, os::From::end);
  if (char last = 0; end > 0U && os::read_at(log, {&last, 1}, *end - 1) == 1U && last != '\n') lines.insert(0, "\n");
  const int error = write_all(log, lines) ? 0 : errno;
  if (error != 0 && end) os::resize(log, *end);
  os::unlock(log);  // Closing would not release the lock while a forked child still has the descriptor.
  if (error != 0) fail_trace_log(file, error);
}

}  // namespace detail

PADDOCK_INLINE std::shared_ptr<Exporter> json_lines_exporter(const std::filesystem::path& file,
                                                             const ExportOptions& options) {
  detail::open_trace_log(file);
  auto send = [path = std::filesystem::absolute(file)](std::span<const ExportedSpan> batch, const std::stop_token&) {
    std::string lines;
    for (const auto& [trace, span] : batch) lines.append(to_json(Trace{*trace, {span}})).push_back('\n');
    detail::append_to_trace_log(path, std::move(lines));
  };
  return std::make_shared<Exporter>(std::move(send), options);
}

}  // namespace paddock
