#include <unistd.h>

#include <set>

#include <paddock/detail/io/crypto.hpp>
#include <paddock/exporters/html.hpp>

#include "exporters/real_run.hpp"
#include "support/local_service.hpp"

namespace {

// Loads the page in a light, a dark and a narrow frame, uses it as a reader would, and reports what it saw.
constexpr std::string_view inspector = R"html(<!doctype html><meta charset="utf-8">
<iframe src="page.html" style="color-scheme: light; width: 1200px"></iframe>
<iframe src="page.html" style="color-scheme: dark; width: 1200px"></iframe>
<iframe src="page.html" style="color-scheme: light; width: 360px"></iframe>
<script>
onload = () => {
  const seen = [...document.querySelectorAll("iframe")].map(({contentDocument: page, contentWindow: view}) => {
    const all = selector => [...page.querySelectorAll(selector)];
    const colour = selector => view.getComputedStyle(page.querySelector(selector)).color;
    const tags = [...new Set(all("body *").map(element => element.localName))];
    all("details:not([open]) > summary").forEach(row => row.click());
    const script = page.createElement("script");
    script.textContent = "document.title = 'a script ran'";
    page.body.append(script);
    return {
      title: page.title, tags, rows: all("details[open] .name").map(name => name.textContent),
      texts: all("pre").map(block => block.textContent), totals: all(".totals dd").map(total => total.textContent),
      added: all(".added").map(line => line.textContent), colours: ["body", ".added", ".removed"].map(colour),
      bars: all("rect").map(bar => bar.x.baseVal.valueInSpecifiedUnits + bar.width.baseVal.valueInSpecifiedUnits),
      loads: view.performance.getEntriesByType("resource").length,
      overflows: page.documentElement.scrollWidth > view.innerWidth,
    };
  });
  const bytes = new TextEncoder().encode(JSON.stringify(seen));
  document.body.textContent = "REPORT:" + btoa(String.fromCharCode(...bytes)) + ":END";
};
</script>)html";

pd::Json inspect_in_chromium(const std::string& page) {
  support::require_program("chromium");
  const support::TempDir folder;
  support::write_file(folder / "page.html", page);
  support::write_file(folder / "inspector.html", inspector);
  const auto dump = folder / "dump.html";
  // The shell renames the dump once it is whole, and then stays, as a LocalService must.
  const std::string shell = R"("$@" >"$0.part" && mv "$0.part" "$0" && exec sleep 600)";
  std::vector<std::string> command{"sh", "-c", shell, dump, "chromium"};
  for (const char* flag : {"--headless", "--dump-dom", "--disable-gpu", "--disable-quic", "--no-first-run",
                           "--disable-background-networking", "--disable-component-update", "--disable-sync",
                           "--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files"}) {
    command.emplace_back(flag);
  }
  if (::geteuid() == 0) command.emplace_back("--no-sandbox");  // it does not start as root otherwise
  command.push_back("--user-data-dir=" + (folder / "profile").string());
  command.push_back(folder / "inspector.html");
  const support::LocalService browser(command, [&] { return std::filesystem::exists(dump); });

  const std::string dom = support::read_file(dump);
  const auto start = dom.find("<body>REPORT:");
  INFO(browser.output());
  REQUIRE(start != std::string::npos);
  const auto report = dom.substr(dom.find(':', start) + 1);
  return pd::Json::parse(pd::detail::from_base64(report.substr(0, report.find(':'))).value());
}

}  // namespace

TEST_CASE("a run's page works in Chromium, and a model's markup stays text") {
  const std::string markup =
      "\n</pre></title><script>document.title='x'</script><img src=a.png onerror=alert(1)> &lt; \"";
  const pd::Trace trace =
      exporters::real_run({.workflow = "</title><b>Refunds", .metadata = {{"<u>", markup}}}, markup);
  const pd::Json seen = inspect_in_chromium(pd::to_html(trace));
  const auto has = [](const pd::Json& list, const std::string& text) {
    return std::ranges::count(list, pd::Json(text)) > 0;
  };

  for (const pd::Json& frame : seen) {
    INFO(frame.dump());
    CHECK(frame["title"] == "</title><b>Refunds");
    CHECK(frame["rows"].size() == trace.spans.size());
    CHECK(frame["rows"][0] == "</title><b>Refunds");
    CHECK(has(frame["rows"], "apply_patch"));
    CHECK(has(frame["texts"], markup));
    CHECK(has(frame["added"], "+echo $(((cents * percent + 50) / 100))"));
    CHECK(frame["totals"][3] == "4,200");
    for (const char* tag : {"script", "img", "b", "u"}) CHECK_FALSE(has(frame["tags"], tag));
    for (const pd::Json& right_edge : frame["bars"]) CHECK((right_edge > 0 && right_edge < 100.01));
    CHECK(std::set(frame["colours"].begin(), frame["colours"].end()).size() == 3);
    CHECK(frame["loads"] == 0);
    CHECK(frame["overflows"] == false);
  }
  CHECK(seen.at(0)["colours"][0] != seen.at(1)["colours"][0]);
}
