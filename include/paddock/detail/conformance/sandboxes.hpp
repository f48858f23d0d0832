#pragma once

#include <array>
#include <filesystem>
#include <fstream>

#include <paddock/detail/conformance/assertions.hpp>
#include <paddock/detail/sandbox/scratch_folder.hpp>

namespace paddock::detail::conformance {

/// A folder on this machine that holds one file, `note`.
struct HostScratch : ScratchFolder {
  HostScratch() : ScratchFolder(std::filesystem::temp_directory_path()) {
    std::filesystem::create_directory(path());
    std::ofstream(path() / "note") << "host";
  }
};

inline void closing(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  const auto other = Session::create(client);
  session.write("mine", "");
  expect(session.id() != other.id() && !other.stat("mine"), "each sandbox to have its own id and files");

  const auto private_folder = session.driver().identity().private_folder;
  expect(std::filesystem::is_directory(private_folder), "a private folder");
  Process running = session.spawn(Command::shell("sleep 600"));
  session.close();
  session.close();
  expect(running.wait(max_wait).exit_code.has_value(), "close to end a running command");
  expect(!std::filesystem::exists(private_folder), "close to delete the private folder");
  expect_error<SandboxUnavailableError>([&] { session.exec("true"); }, "no command after close");
  run(other, "true");
}

inline void attaching(const AnySandboxClient& client) {
  if (!client.can_attach()) throw NotApplicable("the backend cannot attach");
  auto session = Session::create(client);
  std::ofstream(session.driver().identity().private_folder / "note") << "private";
  SessionState state;
  for (const char* script : {"printf 1 >> log", "printf 2 >> log"}) {
    run(session, script);
    state = session.persist();
    expect_error<SandboxBusyError>([&] { (void)client.attach(state.id, {}); }, "SandboxBusyError while it is open");
    session.close();
    session = Session::attach(client, state);
  }
  expect_same(session.id(), state.id);
  expect_same(run(session, "cat log"), "12");
  expect(std::filesystem::exists(session.driver().identity().private_folder / "note"), "the private folder to last");

  session.discard();
  for (const std::string& id : {state.id, std::string(), std::string(".."), "../" + state.id, std::string("a b;\n")}) {
    expect_error<SandboxGoneError>([&] { (void)client.attach(id, {}); },
                                   "SandboxGoneError for the id " + printable(id));
  }
}

inline void host_is_out_of_reach(const AnySandboxClient& client) {
  const HostScratch host;
  const auto session = Session::create(client);
  for (const auto& path : {host.path() / "note", session.driver().identity().private_folder}) {
    expect(!session.exec(Command{.argv = {"ls", path}}).ok(), path.native() + " to be out of sight");
  }
}

inline void mounts_and_grants(const AnySandboxClient& client) {
  const std::array<HostScratch, 4> host;
  const std::string granted = host[2].path();
  const std::string granted_writable = host[3].path();
  const auto session = Session::create(client, {.entries = {{"in/read", source::Mount{host[0].path(), false}},
                                                            {"write", source::Mount{host[1].path(), true}}},
                                                .grants = {{granted, false}, {granted_writable, true}}});
  for (const std::string& folder : {std::string("in/read"), granted}) {
    const auto view = session.in(folder);
    expect_same(run(view, "cat note") + view.read("note"), "hosthost");
    expect(!view.exec("echo x > new || rm -f note").ok(), folder + " to be read-only for commands");
    expect_error<PathError>([&] { view.write("new", ""); }, folder + " to be read-only for file calls");
  }
  for (const std::string& folder : {std::string("write"), granted_writable}) {
    session.in(folder).write("first", "1");
    run(session.in(folder), "mv first second && echo 2 >> second && echo 3 >> note");
  }
  expect_error<PathError>([&] { session.remove_all("in"); }, "a folder that holds a mount to stay");
  session.close();
  for (const auto& folder : host) expect(std::filesystem::exists(folder.path() / "note"), "close to spare host files");
  for (const auto& folder : {host[1].path(), host[3].path()}) {
    expect(std::filesystem::file_size(folder / "second") == 3, "writes to reach the host");
  }
}

inline constexpr std::array sandbox_checks{
    Check{"closing deletes one sandbox", closing},
    Check{"a persisted sandbox opens again", attaching},
    Check{"the host's files are out of reach", host_is_out_of_reach, Feature::isolation},
    Check{"mounts and grants", mounts_and_grants, Feature::mounts},
};

}  // namespace paddock::detail::conformance
