// The report's style sheet.
#pragma once

#include <string_view>

namespace propane::monitor {

inline constexpr std::string_view kReportStyle = R"css(
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1b2026; --soft: #66707c;
  --rule: #e3e6ea; --mark: #fffae8; --bad: #c4302b; --good: #17803d;
  --c0: #1f6fd6; --c1: #e06c00; --c2: #11935f; --c3: #c2378f; --c4: #7a55d1; --c5: #0a93a8;
  --c6: #8f7a12; --c7: #d33c3c }
@media (prefers-color-scheme: dark) { :root { --page: #101317; --card: #191d23; --ink: #e4e8ed;
  --soft: #939eab; --rule: #2b313a; --mark: #2a271b; --bad: #ff7b72; --good: #56d17e;
  --c0: #5ea5ff; --c1: #ffa347; --c2: #43cf94; --c3: #f27cc4; --c4: #ad92f7; --c5: #45cadf;
  --c6: #d6c253; --c7: #ff7b72 } }
* { box-sizing: border-box }
body { margin: 0 auto; max-width: 1200px; padding: 24px 20px 48px; background: var(--page);
  color: var(--ink); font: 14px/1.45 system-ui, sans-serif }
h1 { margin: 0 0 14px; font-size: 22px }
h2 { margin: 28px 0 10px; font-size: 16px }
h3 { margin: 0; font-size: 14px; overflow-wrap: anywhere }
small, th, .soft { color: var(--soft); font-weight: 400 }
figure, .card { margin: 0; padding: 12px 14px; min-width: 0; background: var(--card);
  border: 1px solid var(--rule); border-radius: 8px }
.card { overflow-x: auto }
figcaption { margin-bottom: 4px; font-weight: 600; overflow-wrap: anywhere }
.plots, .samples { display: grid; gap: 12px; margin-top: 12px }
.plots { grid-template-columns: repeat(6, 1fr) }
.samples { grid-template-columns: repeat(auto-fit, minmax(min(320px, 100%), 1fr)); align-items: start }
.large { grid-column: span 3 } .small { grid-column: span 2 }
@media (max-width: 900px) { .large { grid-column: span 6 } .small { grid-column: span 3 } }
@media (max-width: 560px) { .small { grid-column: span 6 } }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 5px 10px; text-align: left; vertical-align: top }
tbody tr { border-top: 1px solid var(--rule) }
.results td, .results th { white-space: nowrap }
.results :is(td, th):nth-child(n + 4) { text-align: right }
.results td:first-child { white-space: normal }
.settings td, .name { min-width: 7em; overflow-wrap: anywhere }
.differs { background: var(--mark) } .differs th { color: var(--ink) }
.name { display: inline-block; color: var(--c); font-weight: 600 }
label { display: flex; gap: 6px; align-items: baseline; cursor: pointer }
input { margin: 0; accent-color: var(--c) }
.best, .finished { color: var(--good) } .best { font-weight: 600 }
.failed, .killed, .problem { color: var(--bad) }
.problem { margin: 8px 2px 0; overflow-wrap: anywhere }
svg { display: block; width: 100% }
text { fill: var(--soft); font-size: 11px }
.x { text-anchor: middle } .y { text-anchor: end; dominant-baseline: middle }
.grid { stroke: var(--rule) } .axis { stroke: var(--soft); stroke-width: .7 }
.line { fill: none; stroke: var(--c); stroke-width: 1.7; stroke-linejoin: round }
.d1 .line { stroke-dasharray: 6 3 } .d2 .line { stroke-dasharray: 2 3 }
g:hover .line { stroke-width: 3 }
.band { fill: var(--c); stroke: var(--c); stroke-linejoin: round; opacity: .25; pointer-events: none }
circle { fill: var(--c) }
.c0 { --c: var(--c0) } .c1 { --c: var(--c1) } .c2 { --c: var(--c2) } .c3 { --c: var(--c3) }
.c4 { --c: var(--c4) } .c5 { --c: var(--c5) } .c6 { --c: var(--c6) } .c7 { --c: var(--c7) }
.legend { display: inline-block; margin: 4px 16px 0 0; font-size: 12px; overflow-wrap: anywhere }
.legend::before { content: ""; display: inline-block; width: 18px; margin: 0 6px 3px 0;
  border-top: 2px solid var(--c) }
.legend.d1::before { border-top-style: dashed } .legend.d2::before { border-top-style: dotted }
.times td:nth-child(2) { width: 35%; vertical-align: middle }
.times td:nth-child(3) { white-space: nowrap }
.bar { display: flex; height: 14px; min-width: 120px }
.key { display: inline-block; width: 9px; height: 9px; margin-right: 5px }
.part { display: inline-block; margin-right: 14px; white-space: nowrap }
.p0 { background: var(--c4) } .p1 { background: var(--c5) } .p2 { background: var(--c6) }
pre { margin: 4px 0 10px; white-space: pre-wrap; overflow-wrap: anywhere;
  font: 12.5px/1.45 ui-monospace, monospace }
summary { color: var(--soft); cursor: pointer }
)css";

}  // namespace propane::monitor
