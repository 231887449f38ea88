// The part of plotly.js that the page calls.
declare const Plotly: {
  react(element: HTMLElement, traces: object[], layout: object, config: object): Promise<PlotlyElement>;
};

interface PlotlyElement extends HTMLElement {
  on(event: "plotly_click", listener: (event: { points: { customdata?: string }[] }) => void): void;
}
