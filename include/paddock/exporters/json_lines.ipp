#pragma once

#include <paddock/exporters/json_lines.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <tuple>

#include <paddock/core/text.hpp>
#include <paddock/tracing/trace_json.hpp>

namespace paddock {
namespace detail {

/// Opened anew for each batch, so that the file can be rotated.
class TraceLog {
 public:
  explicit TraceLog(const std::filesystem::path& file)
      : file_(file), fd_(::open(file.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR)) {
    if (fd_ < 0) fail(errno);
  }
  TraceLog(const TraceLog&) = delete;
  TraceLog& operator=(const TraceLog&) = delete;
  ~TraceLog() { ::close(fd_); }

  /// Adds all of `lines` or, where the disk is full, none.
  void append(std::string lines) const {
    while (::flock(fd_, LOCK_EX) != 0 && errno == EINTR) continue;
    const off_t end = ::lseek(fd_, 0, SEEK_END);
    if (char last = 0; end > 0 && ::pread(fd_, &last, 1, end - 1) == 1 && last != '\n') lines.insert(0, "\n");
    int error = 0;
    for (std::string_view rest = lines; !rest.empty() && error == 0;) {
      const auto written = ::write(fd_, rest.data(), rest.size());
      if (written >= 0) rest.remove_prefix(static_cast<std::size_t>(written));
      if (written < 0 && errno != EINTR) error = errno;
    }
    if (error != 0) std::ignore = ::ftruncate(fd_, end);
    ::flock(fd_, LOCK_UN);  // closing is not enough while a forked child has the descriptor
    if (error != 0) fail(error);
  }

 private:
  [[noreturn]] void fail(int error) const {
    throw UserError(
        concat({"cannot write traces to '", file_.string(), "': ", std::generic_category().message(error)}));
  }

  std::filesystem::path file_;
  int fd_;
};

}  // namespace detail

PADDOCK_INLINE std::shared_ptr<Exporter> json_lines_exporter(const std::filesystem::path& file,
                                                             const ExportOptions& options) {
  const detail::TraceLog can_be_opened(file);
  auto send = [path = std::filesystem::absolute(file)](std::span<const ExportedSpan> batch, const std::stop_token&) {
    std::string lines;
    for (const auto& [trace, span] : batch) lines.append(to_json(Trace{*trace, {span}})).push_back('\n');
    detail::TraceLog(path).append(std::move(lines));
  };
  return std::make_shared<Exporter>(std::move(send), options);
}

}  // namespace paddock
