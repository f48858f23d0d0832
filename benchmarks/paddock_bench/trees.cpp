// Workloads that move a tree of files: into a sandbox, into a snapshot store, and back.

#include <fstream>
#include <random>

#include <paddock/stores/local_snapshots.hpp>

#include "measure.hpp"

namespace bench {
namespace trees {

namespace fs = std::filesystem;

constexpr std::uint64_t folder_bytes = 1'000'000;

/// Gives `write` each file of the test tree: in each folder, 100 files of 10,000 incompressible bytes.
void make_tree(std::uint64_t folders, const std::function<void(const std::string&, std::string_view)>& write) {
  std::mt19937_64 random(1);
  std::array<std::uint64_t, 1250> words{};
  for (std::uint64_t folder = 0; folder < folders; ++folder) {
    for (int file = 0; file < 100; ++file) {
      std::ranges::generate(words, std::ref(random));
      write("d" + std::to_string(folder) + "/f" + std::to_string(file),
            {reinterpret_cast<const char*>(words.data()), sizeof words});
    }
  }
}

std::map<fs::path, std::uint64_t> file_sizes(const fs::path& folder) {
  std::map<fs::path, std::uint64_t> sizes;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) sizes[entry.path()] = entry.file_size();
  }
  return sizes;
}

std::uint64_t bytes_in(const fs::path& folder) {
  std::uint64_t total = 0;
  for (const auto& [path, size] : file_sizes(folder)) total += size;
  return total;
}

/// The files are written one by one, so that nothing has been hashed before the snapshot.
pd::Session sandbox_with_tree(std::uint64_t folders) {
  pd::Session session = pd::open_sandbox(pd::Isolated());
  make_tree(folders, [&](const std::string& path, std::string_view bytes) { session.write(path, bytes); });
  return session;
}

void write_tree(std::uint64_t folders, const fs::path& root) {
  make_tree(folders, [&](const std::string& path, std::string_view bytes) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path, std::ios::binary) << bytes;
  });
}

/// Times the shell's `script` in a folder that holds the tree, once `before` has run there.
Figures floor_of(const std::string& script, const std::string& before = "true") {
  const Scratch scratch;
  write_tree(100, scratch / "tree");
  const auto run = [&](const std::string& text) { spawn({"sh", "-c", "cd \"$0\" && " + text, scratch / "."}, false); };
  run(before);
  return measure([&] { run(script); });
}

Figures materialise(std::uint64_t folders) {
  const Scratch scratch;
  write_tree(folders, scratch / "tree");
  std::optional<pd::Session> session;
  Figures figures = measure(
      [&] { session = pd::open_sandbox(pd::Isolated(), pd::Manifest{pd::local_dir("tree", scratch / "tree")}); });
  expect(bytes_in(*session->host_path()) == folders * folder_bytes, "the workspace holds the tree");
  return figures;
}

Figures snapshot(std::uint64_t folders, bool again) {
  const Scratch scratch;
  const pd::Snapshots snapshots = pd::local_snapshots(scratch / "store");
  const pd::Session session = sandbox_with_tree(folders);
  if (again) {
    snapshots.take(session);
    session.write("d0/f0", session.read("d0/f0") + "x");
  }
  const auto before = file_sizes(scratch / "store");
  std::string id;
  Figures figures = measure([&] { id = snapshots.take(session).id; });

  std::uint64_t added = 0;
  for (const auto& [path, size] : file_sizes(scratch / "store")) added += before.contains(path) ? 0 : size;
  figures["new_bytes"] = added;
  figures["stored_bytes"] = bytes_in(scratch / "store");
  snapshots.export_to(id, scratch / "copy");
  expect(bytes_in(scratch / "copy") == folders * folder_bytes + (again ? 1 : 0), "the snapshot holds the tree");
  return figures;
}

Figures restore(std::uint64_t folders) {
  const Scratch scratch;
  const std::string id = pd::local_snapshots(scratch / "store").take(sandbox_with_tree(folders)).id;
  std::optional<pd::Session> session;
  Figures figures = measure([&] { session = pd::local_snapshots(scratch / "store").open(pd::Isolated(), id); });
  expect(bytes_in(*session->host_path()) == folders * folder_bytes, "the workspace holds the tree");
  return figures;
}

Figures big_file() {
  const Scratch scratch;
  const pd::Snapshots snapshots = pd::local_snapshots(scratch / "store");
  const pd::Session session = pd::open_sandbox(pd::Isolated());
  const auto made = session.exec("head -c 2G /dev/urandom > big && cksum big");
  std::optional<pd::Session> copy;
  Figures figures = measure([&] { copy = snapshots.open(pd::Isolated(), snapshots.take(session).id); });
  expect(made.ok() && copy->exec("cksum big").out.head == made.out.head, "the file is restored");
  return figures;
}

}  // namespace trees

Workloads tree_workloads() {
  Workloads workloads{{"big-file", trees::big_file},
                      {"floor-cp", [] { return trees::floor_of("cp -a tree copy"); }},
                      {"floor-tar-create", [] { return trees::floor_of("tar -cf tree.tar tree"); }},
                      {"floor-tar-extract", [] {
                         return trees::floor_of("tar -xf tree.tar -C copy", "mkdir copy && tar -cf tree.tar tree");
                       }}};
  for (const std::uint64_t folders : {100U, 1000U}) {
    const std::string size = folders == 100 ? "" : "-x10";
    workloads["materialise" + size] = [=] { return trees::materialise(folders); };
    workloads["snapshot" + size] = [=] { return trees::snapshot(folders, false); };
    workloads["snapshot-again" + size] = [=] { return trees::snapshot(folders, true); };
    workloads["restore" + size] = [=] { return trees::restore(folders); };
  }
  return workloads;
}

}  // namespace bench
