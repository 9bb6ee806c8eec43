// Light or dark: the system's choice, until the user makes another.

const STORED = "capmesh.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (system.matches ? "dark" : "light");

export const theme = () => localStorage.getItem(STORED) ?? systemTheme();

export function flipTheme() {
  const other = theme() === "dark" ? "light" : "dark";
  if (other === systemTheme()) localStorage.removeItem(STORED);
  else localStorage.setItem(STORED, other);
  apply();
}

function apply() {
  document.documentElement.style.colorScheme = theme();
  dispatchEvent(new Event("themechange"));
}

system.addEventListener("change", apply);
apply();
