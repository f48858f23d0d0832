// expect: backend_lacks
// expect: Sealed
// expect: Feature::ports
#include <paddock/paddock.hpp>
namespace pd = paddock;

struct Sealed {
  static constexpr std::string_view name = "sealed";
  static constexpr pd::Feature features = pd::Feature::isolation;
  [[nodiscard]] std::unique_ptr<pd::SessionDriver> create(const pd::ManifestSpec&, const std::stop_token&) const;
};

int main() {
  auto agent = pd::sandbox_agent<"designer">({}, pd::Manifest{pd::expose(8000)});
  pd::Runner<Sealed>{pd::ScriptedModel{}}.run(agent, "go");
}
