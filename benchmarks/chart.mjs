/** An SVG bar chart, on a logarithmic axis, of rows `{ name, ratio, label }`. */
export function chart(rows) {
  const [left, top, step, decade] = [130, 40, 22, 130];
  const decades = Math.ceil(Math.log10(Math.max(10, ...rows.map((row) => row.ratio))));
  const [width, bottom] = [left + decades * decade + 70, top + rows.length * step];
  const x = (ratio) => Math.round(left + Math.log10(ratio) * decade);
  const grid = Array.from({ length: decades + 1 }, (_, power) => 10 ** power).map(
    (ratio) => `<path d="M${x(ratio)} ${top - 4}V${bottom}" stroke="#d0d7de"/>` +
      `<text x="${x(ratio)}" y="${bottom + 16}" text-anchor="middle">${ratio.toLocaleString('en')}×</text>`);
  const bars = rows.map(({ name, ratio, label }, index) => {
    const y = top + index * step;
    return `<text x="${left - 8}" y="${y + 12}" text-anchor="end">${name}</text>` +
      `<path d="M${left} ${y}H${x(ratio)}v15H${left}z" fill="${ratio < 1 ? '#cf222e' : '#2f6f9f'}"/>` +
      `<text x="${Math.max(left, x(ratio)) + 6}" y="${y + 12}">${label}×</text>`;
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${bottom + 28}" font-family="sans-serif" font-size="12">`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    `<text x="${left}" y="20" font-size="14">The JS Agents SDK's time, as a multiple of paddock's</text>`,
    ...grid, ...bars, '</svg>\n',
  ].join('\n');
}
