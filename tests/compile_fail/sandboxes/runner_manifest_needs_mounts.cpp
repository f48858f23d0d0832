// expect: backend_lacks
// expect: Bare
// expect: mounts
// expect: Choose a backend
#include <paddock/paddock.hpp>
namespace pd = paddock;

struct Bare {
  static constexpr std::string_view name = "bare";
  static constexpr pd::Feature features = pd::Feature::none;
  std::unique_ptr<pd::SessionDriver> create(const pd::ManifestSpec&, const std::stop_token&) const;
};

int main() { pd::Runner<Bare> runner{pd::ScriptedModel{}, pd::Manifest{pd::mount("data", "./data")}}; }
