#pragma once

#include <string_view>

namespace paddock::detail::html {

inline constexpr std::string_view style = R"css(
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --well: #f6f7f9; --line: #e2e5ea; --text: #1b2028;
  --dim: #5f6977; --run: #5f6977; --agent: #7447d1; --model: #1f66d6; --tool: #0a7d6c; --handoff: #bb3585;
  --guardrail: #946500; --sandbox: #b0531a; --bad: #c92a35; --good: #17753a;
  --mono: 12.5px/1.55 ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace }
@media (prefers-color-scheme: dark) {
  :root { --page: #0f1217; --card: #171b22; --well: #0f1217; --line: #2a303a; --text: #e3e7ed; --dim: #96a0ae;
    --run: #96a0ae; --agent: #b79bff; --model: #6faaff; --tool: #43cdb4; --handoff: #f28ac7; --guardrail: #e2b743;
    --sandbox: #f29c63; --bad: #ff8088; --good: #62d187 }
}
* { box-sizing: border-box }
body { max-width: 1240px; margin: 0 auto; padding: 28px 24px; background: var(--page); color: var(--text);
  font: 14px/1.45 system-ui, -apple-system, "Segoe UI", sans-serif; font-variant-numeric: tabular-nums }
h1 { display: flex; gap: 12px; align-items: center; margin: 0; font-size: 22px; overflow-wrap: anywhere }
h2 { margin: 0 0 6px; color: var(--dim); font-size: 11px; letter-spacing: .06em; text-transform: uppercase }
dl, dd, pre, figure { margin: 0 }
.run { --hue: var(--run) } .agent { --hue: var(--agent) } .model { --hue: var(--model) } .tool { --hue: var(--tool) }
.handoff { --hue: var(--handoff) } .guardrail { --hue: var(--guardrail) } .sandbox { --hue: var(--sandbox) }
.good, .added { --hue: var(--good) } .bad, .removed { --hue: var(--bad) } .hunk { --hue: var(--model) }
.tag, .added, .removed, .hunk, pre.bad { color: var(--hue);
  background: color-mix(in srgb, var(--hue) 12%, transparent) }
.tag { flex: none; padding: 1px 7px; border-radius: 5px; font-size: 11px; font-weight: 600 }
.facts { display: flex; flex-wrap: wrap; gap: 2px 18px; font-size: 12px; overflow-wrap: anywhere }
.facts dt, .facts dd { display: inline } .facts dt { margin-right: 5px; color: var(--dim) }
header .facts { margin-top: 6px }
.totals { display: grid; grid-template-columns: repeat(auto-fit, minmax(130px, 1fr)); gap: 10px; margin: 18px 0 }
.totals div, main { border: 1px solid var(--line); border-radius: 10px; background: var(--card) }
.totals div { padding: 10px 14px }
.totals dt { color: var(--dim); font-size: 12px } .totals dd { font-size: 19px; font-weight: 600 }
main { overflow: clip }
summary, .axis { display: grid; grid-template-columns: minmax(0, 1fr) 124px 76px 32%; gap: 12px; align-items: center;
  padding: 6px 16px 6px 12px }
.axis { position: sticky; top: 0; z-index: 1; background: var(--card); color: var(--dim); font-size: 11.5px }
.axis > :last-child { display: flex; justify-content: space-between }
details { border-top: 1px solid var(--line); content-visibility: auto; contain-intrinsic-size: auto 33px }
summary { cursor: pointer; list-style: none; outline-offset: -2px }
summary:hover { background: var(--well) }
.title { display: flex; gap: 8px; align-items: center; white-space: nowrap; overflow: hidden }
.title .arrow { flex: none; width: 6px; height: 6px; margin: 0 3px; border: solid var(--dim);
  border-width: 0 1.5px 1.5px 0; transform: rotate(-45deg) }
[open] .arrow { transform: rotate(45deg) }
.title i { flex: none; width: 8px } .arrow + .tag { min-width: 54px; text-align: center }
.name, .preview { overflow: hidden; text-overflow: ellipsis }
.name { flex: none; max-width: 60%; font-weight: 600 } .preview { color: var(--dim); font-size: 13px }
.number { color: var(--dim); font-size: 12px; text-align: right; white-space: nowrap }
svg { display: block; width: 100%; height: 10px; border-radius: 3px; background: var(--well) }
rect { fill: var(--hue) } .run rect, .agent rect { opacity: .45 }
.detail { display: grid; gap: 10px; padding: 4px 16px 14px 32px }
.sides { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(360px, 100%), 1fr)); gap: 14px }
.sides:empty { display: none }
figure { overflow: hidden; border: 1px solid var(--line); border-radius: 7px; background: var(--well) }
figure + figure { margin-top: 6px }
figcaption { padding: 5px 10px 0; color: var(--dim); font-size: 11.5px; overflow-wrap: anywhere }
pre { max-height: 28em; overflow: auto; padding: 6px 10px; font: var(--mono); white-space: pre-wrap;
  overflow-wrap: anywhere; tab-size: 4 }
pre.bad { border-radius: 7px }
pre span { display: block; min-height: 1lh; margin: 0 -10px; padding: 0 10px }
pre .file { font-weight: 700 } pre .frame { color: var(--dim) }
img { display: block; max-width: calc(100% - 20px); max-height: 320px; margin: 6px 10px 10px }
footer { margin-top: 14px; color: var(--dim); font-size: 12px }
@media (max-width: 760px) {
  body { padding: 16px 10px } .tokens { display: none } .detail { padding-left: 12px }
  summary, .axis { grid-template-columns: minmax(0, 1fr) 64px 20%; gap: 8px } .axis .middle { display: none }
}
)css";

}  // namespace paddock::detail::html
