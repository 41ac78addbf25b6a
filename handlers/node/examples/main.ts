import { main } from "../src/index.js";
import { controller } from "./backup.js";

main(controller);
