#pragma once

#include <algorithm>
#include <map>
#include <stop_token>
#include <string>
#include <string_view>

#include <paddock/backends/docker/error.hpp>
#include <paddock/backends/docker/limits.hpp>
#include <paddock/detail/backends/docker/engine.hpp>
#include <paddock/detail/io/line_splitter.hpp>

namespace paddock::detail::docker {

/// Throws UserError for a bad name. A valid name needs no escaping in a URL.
inline void check_image_name(std::string_view image) {
  const auto alphanumeric = [](char c) { return ascii::is_letter(c) || ascii::is_digit(c); };
  const auto allowed = [&](char c) { return alphanumeric(c) || ascii::contains("._-/:@", {&c, 1}); };
  if (image.empty() || !alphanumeric(image.front()) || ascii::contains(image, "..") ||
      !std::ranges::all_of(image, allowed)) {
    throw UserError(concat({"'", printable(abridge(image, 200)), "' is not the name of a Docker image"}));
  }
}

/// Adds up the engine's progress messages. They are also the only report of a pull that fails midway.
class PullWatcher {
 public:
  PullWatcher(const std::string& image, const DockerOptions& options) : options_(options), progress_{.image = image} {}

  void feed(std::string_view bytes) {
    lines_.feed(bytes, [&](std::string_view text) {
      if (text.size() > limits::docker_progress_line_bytes) return;
      Json line;
      if (ignoring_errors([&] { line = parse_json(text); })) take(line);
    });
  }

  [[nodiscard]] const std::string& fault() const { return fault_; }

 private:
  struct Layer {
    std::uint64_t bytes = 0;
    std::uint64_t total = 0;
  };

  void take(const Json& line) {
    if (const auto fault = string_member(member(line, "errorDetail"), "message"); !fault.empty()) {
      fault_ = fault;
      return;
    }
    progress_.status = printable(string_member(line, "status"));
    Layer& layer = layers_[std::string(string_member(line, "id"))];
    const Layer before = layer;
    if (progress_.status == "Downloading") {
      const Json& detail = member(line, "progressDetail");
      layer.bytes = static_cast<std::uint64_t>(number_member(detail, "current"));
      layer.total = std::max(layer.bytes, static_cast<std::uint64_t>(number_member(detail, "total")));
    } else if (progress_.status == "Download complete") {
      layer.bytes = layer.total;
    }
    progress_.bytes += layer.bytes - before.bytes;
    progress_.total_bytes += layer.total - before.total;
    if (options_.on_pull) options_.on_pull(progress_);
  }

  const DockerOptions& options_;
  PullProgress progress_;
  std::map<std::string, Layer> layers_;
  LineSplitter lines_{limits::docker_progress_line_bytes};
  std::string fault_;
};

inline void pull_image(const Engine& engine, const std::string& image, const DockerOptions& options,
                       const std::stop_token& stop) {
  // Without a tag, the engine would pull every tag.
  const bool tagged = ascii::contains(std::string_view(image).substr(image.rfind('/') + 1), ":");
  const std::string path = concat({"/images/create?fromImage=", image, tagged ? "" : "&tag=latest"});
  const RegistryLogin& login = options.login;
  HttpHeaders headers;
  if (image == options.image && !login.password.empty()) {
    std::string token = to_base64(dump_json({{"username", login.user}, {"password", login.password.reveal()}}));
    std::ranges::replace(token, '+', '-');
    std::ranges::replace(token, '/', '_');
    headers.emplace_back("X-Registry-Auth", std::move(token));
  }
  PullWatcher watcher(image, options);
  const auto watch = [&](const HttpResponse&, std::string_view bytes) {
    watcher.feed(bytes);
    return true;
  };
  const HttpResponse response =
      engine.send({.path = path, .headers = std::move(headers), .on_body = watch, .stop = stop});
  const std::string fault = response.ok() ? watcher.fault() : Engine::reason(response);
  if (fault.empty()) return;
  throw DockerImageError(concat({"cannot pull the image ", image, ": ", printable(login.password.redact(fault))}));
}

/// The image's id, which stays the same if the name is moved to another image.
inline std::string obtain_image(const Engine& engine, const std::string& image, const DockerOptions& options,
                                const std::stop_token& stop) {
  const auto inspect = [&] { return engine.send("GET", concat({"/images/", image, "/json"})); };
  HttpResponse found = inspect();
  if (found.status == not_found && options.pull == PullPolicy::never) {
    throw DockerImageError(concat({"the Docker engine at ", engine.shown(), " does not have the image ", image,
                                   ", and the `pull` option forbids pulling it"}));
  }
  if (found.status == not_found || options.pull == PullPolicy::always) {
    pull_image(engine, image, options, stop);
    found = inspect();
  }
  return std::string(string_member(engine.expect(found, "inspect the image " + image), "Id"));
}

}  // namespace paddock::detail::docker
