// Load what the service says about itself, and start each part of the page.

import { toAddress } from "./address.js";
import { loadCatalog } from "./catalog.js";
import { startCheck } from "./check.js";
import { startCompare } from "./compare.js";
import { startControls } from "./controls.js";
import { startEmbed } from "./embed.js";
import { startExplorer } from "./explorer/view.js";
import { startFiles } from "./files.js";
import { requestsFor } from "./messages.js";
import { startSimulation } from "./simulation.js";
import { startSql } from "./sql.js";
import { place, readAddress, scenario } from "./store.js";
import { startSweep } from "./sweep.js";
import { startTour } from "./tour.js";
import { addView, followAddress } from "./views.js";

function startSimulator() {
  startControls();
  startTour();
  startFiles();
  startSimulation();
  startCheck();
  startSql();
  startCompare();
  startSweep();
  startEmbed();
  addView("simulation", { open: readAddress, visit: () => [toAddress(scenario), place] });
}

addEventListener("popstate", followAddress);
followAddress();
startExplorer();
requestsFor("problem", { outlastsOutage: true }).run(loadCatalog, startSimulator);
