#include <map>

#include "capabilities/bench.hpp"

namespace filesystem_test {

using bench::Bench;
using support::contains;

std::string envelope(const std::string& sections) { return "*** Begin Patch\n" + sections + "*** End Patch\n"; }

std::string send(const Bench& bench, const std::string& sections) {
  return bench::results_of(bench.play(pd::script::custom_call("apply_patch", envelope(sections)))).at(0);
}

/// Every entry beneath `folder`; a folder's content is "/".
std::map<std::string, std::string> tree(const pd::Session& sandbox, const std::string& folder = ".") {
  std::map<std::string, std::string> entries;
  for (const auto& info : sandbox.list(folder)) {
    if (info.kind == pd::FileKind::directory) entries.merge(tree(sandbox, info.path));
    entries[info.path] = info.kind == pd::FileKind::directory ? "/"
                         : info.kind == pd::FileKind::symlink ? "-> " + info.target
                                                              : sandbox.read(info.path);
  }
  return entries;
}

TEST_CASE("every published patch case gives its expected files") {
  const auto cases = pd::Json::parse(support::read_file(support::shared_file("data/patches/cases.json")));
  REQUIRE(cases.size() > 50);
  for (const auto& example : cases) {
    CAPTURE(example["name"].get<std::string>());
    const Bench bench({lower(pd::Filesystem{})});
    for (const auto& [path, text] : example["files"].items()) bench.sandbox.write(path, text.get<std::string>());
    auto expected = tree(bench.sandbox);
    const auto told = bench::results_of(bench.play(pd::script::custom_call("apply_patch", example["patch"]))).at(0);
    CHECK(told.starts_with("Error") == example.contains("error"));
    auto found = tree(bench.sandbox);
    if (!example.contains("error")) {
      for (const auto& [path, text] : example["expect"].items()) expected[path] = text.is_null() ? "/" : text;
      for (auto* files : {&expected, &found})
        std::erase_if(*files, [](const auto& file) { return file.second == "/"; });
    }
    CHECK(found == expected);
  }
}

TEST_CASE("a patch reports each change, and keeps modes and links") {
  Bench bench({lower(pd::Filesystem{})});
  REQUIRE(bench.sandbox
              .exec("mkdir sub; cd sub; echo a > run.sh; chmod 750 run.sh; echo a > real; ln -s real link; "
                    "ln -s real spare; printf '\\0' > blob")
              .ok());
  bench.options.sandbox.cwd = "sub";
  CHECK(send(bench,
             "*** Update File: run.sh\n*** Move to: bin/run\n-a\n+b\n*** Update File: bin/run\n-b\n+c\n"
             "*** Update File: link\n-a\n+b\n*** Update File: ./real\n-b\n+c\n*** Delete File: spare\n"
             "*** Delete File: blob\n*** Add File: " +
                 bench.sandbox.root() + "/top\n+t\n")
            .starts_with("Updated run.sh\nMoved run.sh to bin/run\nUpdated bin/run\nUpdated link\nUpdated ./real\n"
                         "Deleted spare\nDeleted blob\nCreated /"));
  CHECK(tree(bench.sandbox) == std::map<std::string, std::string>{{"sub", "/"},
                                                                  {"sub/bin", "/"},
                                                                  {"sub/bin/run", "c\n"},
                                                                  {"sub/link", "-> real"},
                                                                  {"sub/real", "c\n"},
                                                                  {"top", "t\n"}});
  CHECK(bench.sandbox.stat("sub/bin/run")->mode == 0750);
  send(bench, "*** Delete File: bin/run\n*** Add File: bin/run\n+anew\n");
  CHECK(bench.sandbox.read("sub/bin/run") == "anew\n");
  CHECK(bench.sandbox.stat("sub/bin/run")->mode == 0750);
}

TEST_CASE("the result tells of what a patch left open, and the file's name decides what tabs mean") {
  const Bench bench({lower(pd::Filesystem{})}, pd::Manifest{pd::file("sub/Makefile", "a:\n\tcc\nb:\n\tcc\n")});
  CHECK_THAT(send(bench, "*** Update File: sub/Makefile\n a:\n+    ld\n"), contains("needs a tab"));
  CHECK(send(bench, "*** Update File: sub/Makefile\n-\tcc\n+\tld\n")
            .starts_with("Updated sub/Makefile\nNote: hunk 1 fits in several places."));
}

TEST_CASE("a write that fails midway takes back all that came before") {
  const Bench bench({lower(pd::Filesystem{})});
  REQUIRE(bench.sandbox.exec("for f in edit gone move locked; do echo a > $f; done; chmod 755 gone; chmod 444 locked")
              .ok());
  const auto before = tree(bench.sandbox);
  const std::string last = GENERATE("*** Update File: locked\n-a\n+b\n", "*** Add File: new/deep/file/child\n+x\n");
  CHECK_THAT(send(bench,
                  "*** Update File: edit\n-a\n+b\n*** Delete File: gone\n*** Add File: new/deep/file\n+x\n"
                  "*** Update File: move\n*** Move to: other/place\n-a\n+b\n" +
                      last),
             contains("cannot") && contains("No file was changed."));
  CHECK(tree(bench.sandbox) == before);
  CHECK(bench.sandbox.stat("gone")->mode == 0755);
}

TEST_CASE("a patch stays within the workspace and the path policy") {
  const support::TempDir outside;
  support::write_file(outside / "file", "a\n");
  const Bench bench({lower(pd::Filesystem{})}, pd::Manifest{pd::file("vendor/lib", "a\n"), pd::read_only<"vendor">});
  REQUIRE(
      bench.sandbox
          .exec("mkdir folder; mkfifo folder/pipe; ln -s vendor/lib alias; ln -s '" + outside.path().string() + "' out")
          .ok());
  for (const std::string& section : std::vector<std::string>{
           "*** Add File: ../escape\n+x\n", "*** Add File: " + (outside / "new").string() + "\n+x\n",
           "*** Add File: out/new\n+x\n", "*** Update File: out/file\n-a\n+b\n", "*** Update File: alias\n-a\n+b\n",
           "*** Delete File: vendor/lib\n", "*** Update File: alias\n*** Move to: vendor/alias\n",
           "*** Delete File: folder\n", "*** Update File: folder/pipe\n+x\n"}) {
    CAPTURE(section);
    CHECK_THAT(send(bench, "*** Add File: first\n+x\n" + section), contains("No file was changed."));
    CHECK_FALSE(bench.sandbox.stat("first"));
  }
  CHECK(support::read_file(outside / "file") == "a\n");
  CHECK_FALSE(exists(outside / "new"));
  CHECK(bench.sandbox.read("vendor/lib") == "a\n");
}

TEST_CASE("a patch refuses files past its limits") {
  const Bench bench({lower(pd::Filesystem{})});
  bench.sandbox.write("big", std::string(pd::limits::patched_file_bytes + 1, 'x'));
  CHECK_THAT(send(bench, "*** Update File: big\n+x\n"), contains("more than the limit"));
  bench.sandbox.write("big", std::string(pd::limits::patched_bytes / 64, 'x'));
  std::string sections;
  for (int i = 0; i < 64; ++i) sections += "*** Update File: big\n+x\n";
  CHECK_THAT(send(bench, sections), contains("at most 256 MiB"));
}

TEST_CASE("an approval predicate sees a patch's operations, with their real paths") {
  const auto touches_config = [](const pd::Patch& patch) {
    return std::ranges::any_of(patch.operations, [](const auto& operation) {
      return operation.path == "config" || operation.move_to == "config";
    });
  };
  const Bench bench({lower(pd::Filesystem{.apply_patch = {.needs_approval = touches_config}})});
  REQUIRE(bench.sandbox.exec("echo a > config; ln -s config alias").ok());
  const auto pauses = [&](const std::string& sections) {
    return bench.play(pd::script::custom_call("apply_patch", envelope(sections))).paused();
  };
  CHECK_FALSE(pauses("*** Add File: notes\n+x\n"));
  CHECK_FALSE(pauses("nonsense\n"));
  CHECK(pauses("*** Delete File: ./config\n"));
  CHECK(pauses("*** Update File: alias\n-a\n+b\n"));
  CHECK(pauses("*** Update File: notes\n*** Move to: " + bench.sandbox.root() + "/config\n"));
  CHECK(bench.sandbox.read("config") == "a\n");
}

TEST_CASE("view_image goes by a file's content, and names what it cannot show") {
  const Bench bench({lower(pd::Filesystem{})});
  for (const auto& [type, bytes] :
       std::map<std::string, std::string>{{"png", "\x89PNG\r\n\x1A\nIEND\xAE\x42\x60\x82"},
                                          {"jpeg", "\xFF\xD8\xFF\xDA\xFF\xD9\xFF\xDA\xFF\xD9"},
                                          {"gif", {"GIF89a\0;", 8}},
                                          {"webp", {"RIFF\6\0\0\0WEBPxx", 14}}}) {
    bench.sandbox.write("a picture", bytes.substr(0, bytes.size() - 1));
    CHECK_THAT(bench.call("view_image", {{"path", "a picture"}}), contains("a picture is cut short"));
    bench.sandbox.write("a picture", bytes);
    const auto run = bench.play(pd::script::call("view_image", R"({"path":"a picture"})"));
    CHECK(run.items()[2].as<pd::ToolResult>()->attachments ==
          std::vector{pd::Attachment::image("image/" + type, bytes)});
  }
  bench.sandbox.write("text.png", "<svg/>");
  bench.sandbox.write("huge.gif", "GIF89a" + std::string(pd::limits::image_bytes - 5, 'x'));
  CHECK_THAT(bench.call("view_image", {{"path", "text.png"}}), contains("text.png is not a PNG"));
  CHECK_THAT(bench.call("view_image", {{"path", "huge.gif"}}), contains("huge.gif") && contains("limit"));
  CHECK_THAT(bench.call("view_image", {{"path", "absent.png"}}), contains("absent.png"));
}

TEST_CASE("tools that can change files say so") {
  const auto files = lower(pd::Filesystem{}).tools;
  CHECK(files.at(0).options.effect == pd::Effect::idempotent);
  CHECK(files.at(1).options.effect == pd::Effect::workspace);
  for (const auto& tool : lower(pd::Shell{}).tools) CHECK(tool.options.effect == pd::Effect::workspace);
}

}  // namespace filesystem_test
