// The part of plotly.js that the page calls.
declare const Plotly: {
  react(element: HTMLElement, traces: object[], layout: object, config: object): Promise<PlotlyElement>;
  Fx: { hover(element: HTMLElement, points: object[]): void };
};

interface PlotlyElement extends HTMLElement {
  on(event: "plotly_click", listener: (event: { points: { customdata?: string }[] }) => void): void;
  on(event: "plotly_relayout", listener: (change: object) => void): void;
}
