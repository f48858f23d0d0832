#include <algorithm>
#include <random>

#include <paddock/capabilities/limits.hpp>
#include <paddock/capabilities/patch.hpp>
#include <paddock/detail/capabilities/patch/file_patcher.hpp>
#include <paddock/detail/capabilities/patch/line_index.hpp>

#include "support/support.hpp"

namespace patch_test {

using support::contains;

const std::string bom = "\xEF\xBB\xBF";

pd::detail::PatchedFile outcome(const std::string& file, const std::string& hunks, const std::string& name = "f") {
  const auto patch = pd::Patch::parse("*** Begin Patch\n*** Update File: f\n" + hunks + "*** End Patch\n");
  return pd::detail::apply_hunks(file, patch.operations.at(0).hunks, name);
}

std::string patched(const std::string& file, const std::string& hunks, const std::string& name = "f") {
  return outcome(file, hunks, name).content;
}

std::string notes(const std::string& file, const std::string& hunks) {
  std::string all;
  for (const auto& note : outcome(file, hunks).notes) all += note + "\n";
  return all;
}

TEST_CASE("a patch parses into its operations") {
  using Kind = pd::Patch::Operation::Kind;
  const auto patch = pd::Patch::parse(bom +
                                      "\r\n  *** Begin Patch \r\n\r\n *** Add File:  a b.txt \r\n+one\r\n+\r\n\r\n"
                                      "\t*** Delete File: old\n\n*** Update File: x\n *** Move to: y\n\n@@ f\n@@g\n"
                                      " *** Add File: context\n-a\n+b\n *** End of File \n\n *** End Patch\n\n\n");
  REQUIRE(patch.operations.size() == 3);
  CHECK(patch.operations[0].kind == Kind::add);
  CHECK(patch.operations[0].path == "a b.txt");
  CHECK(patch.operations[0].content == "one\n\n");
  CHECK(patch.operations[1].kind == Kind::remove);
  CHECK(patch.operations[2].move_to == "y");
  REQUIRE(patch.operations[2].hunks.size() == 1);
  const auto& hunk = patch.operations[2].hunks[0];
  CHECK(hunk.anchors == std::vector<std::string>{"f", "g"});
  CHECK(hunk.lines.size() == 3);
  CHECK(hunk.at_end);
}

TEST_CASE("a malformed patch is refused with its line") {
  const auto parse = [](const std::string& body) {
    return pd::Patch::parse("*** Begin Patch\n" + body + "*** End Patch");
  };
  CHECK_ERROR(pd::Patch::parse(""), pd::PatchError, "must start");
  CHECK_ERROR(pd::Patch::parse("*** Begin Patch"), pd::PatchError, "must end");
  CHECK_ERROR(pd::Patch::parse("*** Begin Patch\r*** Delete File: a\r*** End Patch\r"), pd::PatchError, "CR alone");
  CHECK_ERROR(parse(""), pd::PatchError, "has no");
  CHECK_ERROR(parse("*** Add File: \n"), pd::PatchError, "path is missing");
  CHECK_ERROR(parse("*** Add File: a\n+x\n\n+y\n"), pd::PatchError, "blank ones too");
  CHECK_ERROR(parse("*** Delete File: a\n-x\n"), pd::PatchError, "line 3 of the patch, '-x'");
  CHECK_ERROR(parse("*** Update File: a\n"), pd::PatchError, "needs a hunk");
  CHECK_ERROR(parse("*** Update File: a\n@@\n"), pd::PatchError, "is empty");
  CHECK_ERROR(parse("*** Update File: a\n-x\n*** Oops\n"), pd::PatchError, "line 4");
  CHECK_ERROR(parse("*** Delete File: a\n*** End Patch\n*** Begin Patch\n"), pd::PatchError, "line 3");

  std::string sections;
  for (std::size_t i = 0; i < pd::limits::patch_operations; ++i) sections += "*** Delete File: a\n";
  CHECK(parse(sections).operations.size() == pd::limits::patch_operations);
  CHECK_ERROR(parse(sections + "*** Delete File: a\n"), pd::PatchError, "at most 1024 sections");
  CHECK_ERROR(pd::Patch::parse(std::string(pd::limits::patch_bytes + 1, ' ')), pd::PatchError, "larger than 16 MiB");
}

TEST_CASE("bytes that a patch does not mention stay") {
  CHECK(patched(bom + "a\r\nb\r\n", "-b\n+c\n") == bom + "a\r\nc\r\n");
  CHECK(patched(bom + "a\n", "-" + bom + "a\n+" + bom + "b\n") == bom + "b\n");
  CHECK(patched(bom + "a\n", "+top\n") == bom + "top\na\n");
  CHECK(patched("a\r\nb", "+c\n*** End of File\n") == "a\r\nb\r\nc");
  CHECK(patched("a\r\nb", "-b\n") == "a");
  CHECK(patched("a", "-a\n").empty());
  CHECK(patched("a\nb\r\nc\n", "-b\n+x\n+y\n") == "a\nx\r\ny\r\nc\n");
  CHECK(patched("caf\xE9\nx\n", "-x\n+y\n") == "caf\xE9\ny\n");
  CHECK_ERROR(patched("caf\xE9\nx\n", "-x\n+é\n"), pd::PatchError, "not UTF-8");
  CHECK_ERROR(patched(std::string("a\0\n\0", 4), "+x\n"), pd::PatchError, "UTF-16");
}

TEST_CASE("an End of File hunk edits the end") {
  CHECK(patched("p\nq\n", "+r\n*** End of File\n") == "p\nq\nr\n");
  CHECK(patched("k\nm\nk\n", " k\n+n\n*** End of File\n") == "k\nm\nk\nn\n");
  CHECK(patched("k\nm\n", " k\n+n\n*** End of File\n") == "k\nn\nm\n");
  CHECK(patched("k\nm\nk\n", "@@ nowhere\n-k\n*** End of File\n") == "k\nm\n");
}

TEST_CASE("harmless slips in a hunk are accepted, and ambiguous ones are not") {
  CHECK(patched("def f():\n  1\n", "@@ def f():\n def f():\n-  1\n+  2\n") == "def f():\n  2\n");
  CHECK(patched("a\nb\n", "-a\n+x\n\n@@\n-b\n+y\n\n\n") == "x\ny\n");
  CHECK_ERROR(patched("a\nb\n", "@@ nowhere\n+x\n"), pd::PatchError, "no line reads 'nowhere'");
}

TEST_CASE("a hunk that does not fit shows the nearest lines") {
  std::string file;
  for (int i = 1; i <= 100; ++i) file += "value_" + std::to_string(i) + " = true\n";
  CHECK_ERROR(patched(file, " value_49 = true\n-value_50 = yes\n value_51 = true\n"), pd::PatchError,
              "expects 'value_50 = yes' at line 50. The nearest lines are:\n46| value_46 = true");
  CHECK_ERROR(patched(file, "-value_77 = ture\n"), pd::PatchError, "77| value_77 = true");
  CHECK_ERROR(patched(file, "-value_9 = true\n@@\n-value_2 = true\n"), pd::PatchError,
              "hunk 2: its lines are at line 2");
  CHECK_ERROR(patched("", "-a\n"), pd::PatchError, "file is empty");
}

TEST_CASE("a typo far down is found, though the hunk's other lines are all over the file") {
  std::string file;
  for (int i = 0; i < 100; ++i) file += "if (ready) {\n  send(message_" + std::to_string(i * 37) + ", now);\n}\n";
  CHECK_ERROR(patched(file, " if (ready) {\n-  sned(message_2590, now);\n }\n"), pd::PatchError,
              "at line 212. The nearest lines are:\n208| if (ready) {");
  CHECK_ERROR(patched(file, " }\n \n-  send(message_2590, now);\n"), pd::PatchError, "212|   send(message_2590");
  CHECK_ERROR(patched(file, "-qqqq qqqq\n"), pd::PatchError, "none there is like them");
  CHECK_ERROR(patched("alpha\nbeta\n", " beta\n-gamma\n"), pd::PatchError, "The file ends before that.");
}

TEST_CASE("a difference that cannot be seen is named") {
  CHECK_ERROR(patched("size =\t1\n", "-size = 1\n"), pd::PatchError,
              "After 'size =', the file has a tab where the hunk has a space.");
  CHECK_ERROR(patched("total = v\u0430lue\n", "-total = value\n"), pd::PatchError,
              "the file has '\u0430' (U+0430) where the hunk has 'a'.");
  CHECK_ERROR(patched("total = 1\x01\n", "-total = 1\n"), pd::PatchError, "(U+0001) where the hunk has the end");
}

TEST_CASE("text that only looks the same matches, and the file keeps its own") {
  const std::string fancy = "a well\u2011known \u201Cname\u201D\u00A0isn\u2019t\u200B cafe\u0301\u2026\n";
  const std::string plain = "a well-known \"name\" isn't caf\u00E9...\n";
  CHECK(patched(fancy + "old\n", " " + plain + "-old\n+new\n") == fancy + "new\n");
  CHECK(patched(plain + "old\n", " " + fancy + "-old\n+new\n") == plain + "new\n");
  CHECK(patched("x\n" + fancy + "x\n", "@@ " + plain + "-x\n") == "x\n" + fancy);
  CHECK(patched(fancy + plain, "-" + plain) == fancy);
  CHECK(patched("  say \u201Chi\u201D, 1 \u2011 x\u2026\n", "-  say \"hi\", 1 - x...\n+  say \"hi\", 2 - x...\n") ==
        "  say \u201Chi\u201D, 2 \u2011 x\u2026\n");
  CHECK(patched("isn\u2019t\u2026\n", "-isn't...\n+isn't.\n") == "isn\u2019t.\n");
  CHECK(patched("isn\u2019t\n", "-isn\u2019t\n+isn't\n") == "isn't\n");
}

TEST_CASE("added lines get the file's indentation") {
  CHECK(patched("all:\n\tcc a.c\n", " all:\n-    cc a.c\n+    cc b.c\n+    strip b\n", "Makefile") ==
        "all:\n\tcc b.c\n\tstrip b\n");
  CHECK(patched("def f():\n\tgo()\n", " def f():\n-    go()\n+    if x:\n+        go()\n", "a.py") ==
        "def f():\n\tif x:\n\t\tgo()\n");
  CHECK(patched("def f():\n    go()\n", "-\tgo()\n+\tif x:\n+\t\tgo()\n", "a.py") ==
        "def f():\n    if x:\n        go()\n");
  CHECK(patched("    if a:\n        go()\n", " if a:\n-    go()\n+    if b:\n+      \n+            go()\n") ==
        "    if a:\n        if b:\n      \n                go()\n");
  CHECK(patched("a:\n  b\n", "- a:\n-   b\n+ c:\n+     d\n") == "c:\n    d\n");
  CHECK(patched("    if a:\n", "    if a:\n+        go()\n") == "    if a:\n        go()\n");
  CHECK_THAT(notes("\tx\n", "-    x\n+    y\n"), contains("it indents with 4 spaces where the file has 1 tab"));
  CHECK(notes("\tx\n", "-\tx\n+\ty\n").empty());
}

TEST_CASE("a hunk is refused if its indentation is unclear, or would break the file") {
  CHECK_ERROR(patched("    go()\n", "-go()\n+    stop()\n"), pd::PatchError, "unclear how to indent");
  CHECK_ERROR(patched("\ta\n\t\tb\n", " a\n-b\n+c\n"), pd::PatchError, "unclear how to indent");
  CHECK_ERROR(patched("all:\n\tcc a.c\n", " all:\n+    echo hi\n", "Makefile"), pd::PatchError, "needs a tab");
  CHECK_ERROR(patched("all:\n\tcc a.c\n", "-\tcc a.c\n+    cc b.c\n", "x.mk"), pd::PatchError, "needs a tab");
  CHECK_ERROR(patched("def f():\n\tgo()\n", " def f():\n+    x = 1\n", "a.py"), pd::PatchError, "indented with tabs");
  CHECK_THAT(notes("{\n\tgo();\n", " {\n+    x = 1;\n"), contains("the file is indented with tabs"));
}

TEST_CASE("indentation can still be changed on purpose") {
  CHECK(patched("all:\n    cc\n", "-    cc\n+\tcc\n", "Makefile") == "all:\n\tcc\n");
  CHECK(patched("if a:\n\tb\n", "-\tb\n+    b\n", "a.py") == "if a:\n    b\n");
  CHECK(patched("a:\n\tcc\n", "-\tcc\n+\tcc \\\n+   -g\n+ifdef X\n+  Y = 1\n", "Makefile") ==
        "a:\n\tcc \\\n   -g\nifdef X\n  Y = 1\n");
}

TEST_CASE("a hunk that fits in several places says which it took") {
  CHECK_THAT(notes("a\nx\nb\nx\n", "-x\n+y\n"),
             contains("several places. It was applied to the first, at line 2; the next was at line 4"));
  CHECK(notes("a\nx\nb\nx\n", "@@ a\n-x\n+y\n").empty());
  CHECK(notes("a\nx\nb\nx\n", " a\n-x\n+y\n").empty());
  std::string file;
  std::string hunks;
  for (int i = 0; i < 100; ++i) file += "x\n";
  for (int i = 0; i < 50; ++i) hunks += "@@\n-x\n";
  CHECK(outcome(file, hunks).notes.size() == pd::limits::patch_notes + 1);
}

TEST_CASE("lines without context go below those that must come first") {
  CHECK(patched("#!/bin/sh\ngo\n", "+set -e\n") == "#!/bin/sh\nset -e\ngo\n");
  CHECK(patched(bom + "<?xml?>\r\n<a/>", "+<b/>\n") == bom + "<?xml?>\r\n<b/>\r\n<a/>");
  CHECK(patched("#!/bin/python\n# coding: utf-8\ngo\n", "+x\n") == "#!/bin/python\n# coding: utf-8\nx\ngo\n");
  CHECK(patched("# coding: utf-8\n", "+#!/bin/python\n") == "#!/bin/python\n# coding: utf-8\n");
  CHECK_THAT(notes("#!/bin/sh\ngo\n", "+set -e\n"), contains("added after line 1"));
  CHECK_THAT(notes("go\n", "+x\n"), contains("at the top of the file"));
  CHECK(notes("go\n", "+x\n*** End of File\n").empty());
}

TEST_CASE("finding a run of lines agrees with a plain search") {
  std::mt19937 random(1);
  const std::vector<std::string_view> alphabet{"a", "a", "b", "c"};
  for (int round = 0; round < 2000; ++round) {
    std::vector<std::string_view> file(random() % 30);
    std::vector<std::string_view> run(1 + random() % 5);
    for (auto* lines : {&file, &run}) std::ranges::generate(*lines, [&] { return alphabet[random() % 4]; });
    const std::size_t from = random() % (file.size() + 1);
    const auto found = std::ranges::search(std::span(file).subspan(from), run);
    std::size_t steps = 0;
    const auto place =
        pd::detail::LineIndex(file, run, [](std::string_view line) { return line; }).find(run, from, steps);
    REQUIRE(place.has_value() == !found.empty());
    if (place) REQUIRE(&file[*place] == found.data());
    REQUIRE(steps <= file.size());
  }
}

TEST_CASE("any edit, written as a patch, gives the edited file in the same style") {
  std::mt19937 random(2);
  for (int round = 0; round < 500; ++round) {
    const std::string ending = random() % 2 == 0 ? "\n" : "\r\n";
    const std::string padding = random() % 2 == 0 ? "" : " \t";
    std::string before = (random() % 2 == 0 ? bom : "") + "first" + ending;
    std::string after = before;
    std::string hunks = " first\n";
    for (std::size_t i = 0, count = 1 + random() % 40; i < count; ++i) {
      const std::string line = "行 " + std::to_string(i);
      const auto edit = random() % 4;
      if (edit != 0) before.append(line).append(ending);
      if (edit != 1) after.append(line).append(ending);
      if (edit == 0) hunks.append("+").append(line).append("\n");
      if (edit == 3) hunks.append("@@\n");
      if (edit != 0) hunks.append(edit == 1 ? "-" : " ").append(line).append(padding).append("\n");
    }
    if (random() % 2 == 0 && before.find("行") != std::string::npos) {
      for (auto* text : {&before, &after}) text->resize(text->size() - ending.size());
    }
    CAPTURE(before, hunks);
    REQUIRE(patched(before, hunks) == after);
  }
}

TEST_CASE("shuffled patch lines apply or give a PatchError") {
  const std::vector<std::string> pieces{
      "@@", "@@ a", "@@ z", " a", "-a", "-b", "+c", "", " ", " b", "*** End of File", "***", "?", "*** Move to: g"};
  std::mt19937 random(3);
  int applied = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string file;
    std::string hunks;
    for (auto n = random() % 6; n > 0; --n) file += std::array{"a\n", "b\r\n", "\n", "a"}[random() % 4];
    for (auto n = random() % 6; n > 0; --n) hunks += pieces[random() % pieces.size()] + "\n";
    try {
      const std::string result = patched(file, hunks);
      REQUIRE(std::ranges::count(result, 'c') == std::ranges::count(hunks, '+'));
      ++applied;
    } catch (const pd::PatchError& error) {
      REQUIRE(error.what()[0] != '\0');
    }
  }
  CHECK(applied > 100);
}

TEST_CASE("the work of matching is bounded by the size of the job") {
  std::string file;
  std::string hunks;
  SECTION("thousands of loose hunks in a large file apply") {
    for (int i = 0; i < 50'000; ++i) file += "\trow " + std::to_string(i) + "\n}\n";
    for (int i = 0; i < 50'000; i += 10) hunks += "@@\n }\n-row " + std::to_string(i + 1) + "\n";
    CHECK(std::ranges::count(patched(file, hunks), '\n') == 95'000);
  }
  SECTION("a long hunk in a file of equal lines applies") {
    for (int i = 0; i < 50'000; ++i) file += "0\n";
    for (int i = 0; i < 25'000; ++i) hunks += " 0\n";
    CHECK(patched(file + "1\n", hunks + "-1\n") == file);
  }
  SECTION("hunks that would each search the whole file are refused") {
    for (int i = 0; i < 3000; ++i) file += "a\nb \na \nb\n";
    for (int i = 0; i < 3000; ++i) hunks += "@@\n a\n-b\n";
    CHECK_ERROR(patched(file, hunks), pd::PatchError, "too many hunks match only loosely");
  }
}

}  // namespace patch_test
