import { every, get } from "../common/api.js";
import { count } from "../common/format.js";
import { setName, setState, start } from "../common/shell.js";
import { AILING, fleet } from "./fleet.js";
import { mapTab } from "./map-tab.js";
import { stationsTab } from "./stations.js";

const HEALTH_MS = 3000;

let started = false;

every(HEALTH_MS, null, async () => {
  const health = await get("health");
  fleet.set(health);
  setName(health.station);
  const ailing = health.stations.filter((station) => AILING.includes(station.state)).length;
  if (!health.ok) setState("The hub needs attention", "bad");
  else setState(...(ailing ? [`${count(ailing, "station")} in trouble`, "bad"] : ["All well", "good"]));
  if (started) return;
  started = true;
  start({
    map: { title: "Map", icon: "map", open: mapTab },
    stations: { title: "Stations", icon: "pulse", open: stationsTab },
  });
}, () => setState("No answer", "warn"));
