// A themed ECharts wrapper. Charts and tooltips render on a canvas, so names are never HTML.

import "../vendor/echarts/echarts.common.min.js";
import { formatCompact, formatDecimal, formatInteger } from "../lib/format.js";
import { resolveColor, themeStore } from "../lib/theme.js";
import { html, useEffect, useRef } from "../lib/ui.js";

const STEP_AXIS = {
  name: "step",
  format: formatCompact,
  formatTooltip: (step) => `Step ${formatInteger(step)}`,
};

/**
 * Renders the ECharts series of `getSeries()`, which is called again when `dependencies` change.
 * An axis is `{name, format, formatTooltip, log}`. With `getTooltipLines(point)`, the tooltip
 * describes one point instead of every series at one x value.
 */
export function Chart({
  label,
  xAxis = STEP_AXIS,
  yAxis,
  getSeries,
  dependencies,
  getTooltipLines,
  onPointClick,
  tall,
}) {
  const containerRef = useRef(null);
  const chartRef = useRef(null);

  useEffect(() => {
    chartRef.current = echarts.init(containerRef.current);
    chartRef.current.on("click", (event) => onPointClick?.(event.data));
    const observer = new ResizeObserver(() => chartRef.current.resize());
    observer.observe(containerRef.current);
    return () => {
      observer.disconnect();
      chartRef.current.dispose();
    };
  }, []);

  useEffect(() => {
    const option = { ...createBaseOption(xAxis, yAxis, getTooltipLines), series: getSeries() };
    chartRef.current.setOption(option, { replaceMerge: ["series"] });
  }, [themeStore.use(), ...dependencies]);

  return html`
    <div class="chart ${tall ? "tall" : ""}" role="img" aria-label=${label} ref=${containerRef} />
  `;
}

function createBaseOption(xAxis, yAxis, getTooltipLines) {
  const mutedColor = resolveColor("muted");
  const lineColor = resolveColor("line");
  const createAxisOption = ({ format = formatDecimal, log }) => ({
    type: log ? "log" : "value",
    scale: true,
    splitNumber: 4,
    axisLine: { show: false },
    axisTick: { show: false },
    axisLabel: { color: mutedColor, fontSize: 11, formatter: format, hideOverlap: true },
    splitLine: { lineStyle: { color: lineColor } },
    nameTextStyle: { color: mutedColor, fontSize: 11 },
  });
  const formatY = yAxis.formatTooltip ?? formatDecimal;
  const formatAxisTooltip = (points) => {
    const lines = points.map((point) => `${point.seriesName}: ${formatY(point.value[1])}`);
    return [xAxis.formatTooltip(points[0].value[0]), ...lines].join("\n");
  };
  const formatPointTooltip = (point) => getTooltipLines(point.data).join("\n");
  return {
    animation: false,
    textStyle: { fontFamily: getComputedStyle(document.body).fontFamily },
    grid: { left: 46, right: 14, top: 12, bottom: 38 },
    xAxis: {
      ...createAxisOption(xAxis),
      name: xAxis.name,
      nameLocation: "middle",
      nameGap: 24,
      splitLine: { show: false },
      ...(xAxis === STEP_AXIS && { min: 0, max: "dataMax", minInterval: 1 }),
    },
    yAxis: createAxisOption(yAxis),
    tooltip: {
      renderMode: "richText",
      confine: true,
      trigger: getTooltipLines ? "item" : "axis",
      formatter: getTooltipLines ? formatPointTooltip : formatAxisTooltip,
      backgroundColor: resolveColor("surface"),
      borderColor: lineColor,
      textStyle: { color: resolveColor("text"), fontSize: 12, lineHeight: 18 },
      axisPointer: { lineStyle: { color: mutedColor } },
    },
  };
}

/** Returns an ECharts line series in the theme color `colorName`. */
export function createLineSeries(name, data, colorName, overrides) {
  return {
    type: "line",
    name,
    data,
    color: resolveColor(colorName),
    lineStyle: { width: 2 },
    symbol: "circle",
    symbolSize: 5,
    showSymbol: data.length < 12,
    emphasis: { disabled: true },
    ...overrides,
  };
}
