#include <paddock/sandbox/conformance.hpp>

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "harness.hpp"

namespace {

using Outcome = pd::ConformanceResult::Outcome;

enum class Flaw : std::uint8_t {
  lenient_exit,
  kills_only_shell,
  mangles_bytes,
  loses_modes,
  ignores_stop,
  follows_links
};

/// A working driver with one flaw.
class FlawedDriver final : public pd::SessionDriver {
 public:
  FlawedDriver(std::unique_ptr<pd::SessionDriver> inner, Flaw flaw) : inner_(std::move(inner)), flaw_(flaw) {}

  [[nodiscard]] const Identity& identity() const override { return inner_->identity(); }
  std::optional<pd::FileInfo> stat(const std::string& path) override { return inner_->stat(path); }
  void walk(const std::string& folder, const Visitor& visit) override { inner_->walk(folder, visit); }
  void read(std::span<const std::string> paths, const Reader& reader) override { inner_->read(paths, reader); }
  bool remove(const std::string& path, bool recursive) override { return inner_->remove(path, recursive); }
  void rename(const std::string& from, const std::string& to) override { inner_->rename(from, to); }
  void keep(bool kept) override { inner_->keep(kept); }
  void close() override { inner_->close(); }

  void stop() override {
    if (flaw_ != Flaw::ignores_stop) return inner_->stop();
    last_->kill();
  }

  void write(std::span<const pd::NewEntry> entries) override {
    std::vector changed(entries.begin(), entries.end());
    for (auto& entry : changed) {
      if (flaw_ == Flaw::loses_modes) entry.mode = entry.mode.value_or(0644);
      if (flaw_ != Flaw::follows_links) continue;
      entry.path = std::filesystem::relative(*identity().host_path / entry.path, *identity().host_path);
    }
    inner_->write(changed);
  }

  std::shared_ptr<pd::ProcessDriver> spawn(const pd::Command& command,
                                           std::shared_ptr<pd::ProcessListener> listener) override {
    pd::Command changed = command;
    if (flaw_ == Flaw::lenient_exit) changed.argv.back() = "(" + command.argv.back() + "); true";
    if (flaw_ == Flaw::mangles_bytes) changed.argv.back() += R"( | tr -d '\000')";
    if (flaw_ == Flaw::kills_only_shell && command.timeout < std::chrono::minutes(1)) {
      // What the command starts belongs to another, which the time-out does not touch.
      changed.timeout.reset();
      inner_->spawn(changed, std::make_shared<Deaf>());
      changed = command;
    }
    return last_ = inner_->spawn(changed, std::move(listener));
  }

 private:
  struct Deaf final : pd::ProcessListener {
    void on_output(Stream, std::string_view) override {}
    void on_exit(int, bool) override {}
    void on_failure(std::exception_ptr) override {}
  };

  std::unique_ptr<pd::SessionDriver> inner_;
  std::shared_ptr<pd::ProcessDriver> last_;
  Flaw flaw_;
};

struct FlawedBackend {
  static constexpr std::string_view name = "flawed";
  static constexpr pd::Feature features = pd::Feature::isolation;  // a lie

  [[nodiscard]] std::unique_ptr<pd::SessionDriver> create(const pd::ManifestSpec& manifest,
                                                          const std::stop_token&) const {
    return std::make_unique<FlawedDriver>(pd::UnixLocal().create(manifest), flaw);
  }

  Flaw flaw{};
};

static_assert(pd::SandboxClient<FlawedBackend> && !pd::AttachableSandboxClient<FlawedBackend>);
static_assert(pd::AttachableSandboxClient<pd::Isolated> && pd::AttachableSandboxClient<pd::UnixLocal>);
static_assert(!pd::SandboxClient<int> && !pd::SandboxClient<pd::AnySandboxClient>);

pd::ConformanceResult run_check(std::string_view name, Flaw flaw) {
  const auto checks = pd::conformance_checks();
  const auto check = std::ranges::find(checks, name, &pd::ConformanceCheck::name);
  REQUIRE(check != checks.end());
  return check->run(FlawedBackend{flaw});
}

}  // namespace

TEMPLATE_TEST_CASE("A backend passes the conformance suite", "[any-user]", pd::Isolated, pd::UnixLocal) {
  const support::TempDir folder;
  const TestType backend({.folder = folder.path()});
  int skipped = 0;
  for (const auto& check : pd::conformance_checks()) {
    const auto result = check.run(backend);
    CAPTURE(check.name(), result.reason);
    CHECK(result.outcome != Outcome::failed);
    skipped += result.outcome == Outcome::skipped ? 1 : 0;
  }
  CHECK(skipped == (std::is_same_v<TestType, pd::Isolated> ? 2 : 6));
  CHECK(std::filesystem::is_empty(folder.path()));
}

TEST_CASE("The conformance suite fails a broken backend, and says how") {
  const auto [flaw, name, reason] = GENERATE(table<Flaw, const char*, const char*>({
      {Flaw::lenient_exit, "exit codes and streams", "exit code 3"},
      {Flaw::kills_only_shell, "a time-out kills every descendant", "no descendant to survive"},
      {Flaw::mangles_bytes, "input and output are raw bytes", "but got"},
      {Flaw::loses_modes, "a file is replaced in one step", "keep its mode"},
      {Flaw::ignores_stop, "background processes live until stop", "end background processes"},
      {Flaw::follows_links, "symlinks lead only within the workspace", "not to write through a link"},
      {Flaw::loses_modes, "the host's files are out of reach", "out of sight"},
  }));
  const auto result = run_check(name, flaw);
  CAPTURE(name);
  CHECK(result.outcome == Outcome::failed);
  CHECK_THAT(result.reason, support::contains(reason));
}

TEST_CASE("A check that does not apply to a backend is skipped") {
  CHECK(run_check("terminals", Flaw::loses_modes).outcome == Outcome::skipped);
  CHECK(run_check("a persisted sandbox opens again", Flaw::loses_modes).outcome == Outcome::skipped);
}
