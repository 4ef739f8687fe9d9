// The state of a review queue. It moves on at once and saves behind the scenes, in order, so that every key
// applies to the card that is on the screen.

const PAGE = 100;
const MAX_PAGE = 500;

export class Queue {
  #source;
  #listener;
  #items = [];
  #notLoaded = 0;
  #skipped = [];
  #steps = [];
  #saving = Promise.resolve();
  #unsaved = 0;
  #version = 0;

  /**
   * `source` has `load(limit, keeping)`, `save(item, label, note)`, `undo(lesson)` and `name(item)`.
   * Items are told apart by their `key`, and `keeping` has the keys of those that no other reviewer should get.
   * `listener` has `changed()`, `saved(lesson)`, `undone()` and `failed(error)`.
   */
  constructor(source, listener) {
    this.#source = source;
    this.#listener = listener;
  }

  get current() {
    return this.#items[0];
  }

  get waiting() {
    return this.#items.length + this.#skipped.length + this.#notLoaded;
  }

  get skipped() {
    return this.#skipped.length;
  }

  get canUndo() {
    return this.#steps.length > 0;
  }

  get isSaving() {
    return this.#unsaved > 0;
  }

  /** The card on the screen stays. A reply that was overtaken by a key is dropped. */
  async load() {
    const version = this.#version;
    const keeping = [...this.#items.slice(0, 1), ...this.#skipped].slice(0, PAGE).map((item) => item.key);
    const { items, total } = await this.#source.load(Math.min(PAGE + this.skipped, MAX_PAGE), keeping);
    if (version !== this.#version) return;
    const kept = this.#items.filter((item, position) => !position || item.draft);
    const held = new Set([...kept, ...this.#skipped].map((item) => item.key));
    const others = items.filter((item) => !held.has(item.key));
    this.#items = [...kept, ...others];
    this.#notLoaded = total > items.length ? Math.max(total - others.length - held.size, 0) : 0;
    this.#listener.changed();
  }

  /** While anything is unsaved the server's list is out of date, and the last save reloads it anyway. */
  async reload() {
    if (this.isSaving) return;
    try {
      await this.load();
    } catch (error) {
      this.#listener.failed(error);
      this.#listener.changed();
    }
  }

  settle(label, note) {
    const step = { item: this.#items.shift() };
    this.#steps.push(step);
    this.#inTurn(async () => {
      try {
        step.lesson = await this.#source.save(step.item, label, note);
      } catch (error) {
        // A card that another person has outdated is loaded afresh, if it is still due.
        if (error.status === 409) this.#steps = this.#steps.filter((other) => other !== step);
        else if (this.#steps.includes(step)) this.#putBack(step, 1);
        throw new Error(`Not saved: ${this.#source.name(step.item)} ${error.message}`);
      }
      this.#listener.saved(step.lesson);
    });
  }

  skip() {
    const item = this.#items.shift();
    this.#skipped.push(item);
    this.#steps.push({ item, isSkip: true });
    if (!this.current && this.#notLoaded) this.#inTurn(async () => {});
    else {
      this.#version++;
      this.#listener.changed();
      this.reload();
    }
  }

  /** The card is back at once. If the undo then fails, its item `isStillSaved`, and it can be tried again. */
  undo() {
    const step = this.#steps.at(-1);
    this.#putBack(step, 0);
    this.#inTurn(async () => {
      try {
        if (step.lesson) await this.#source.undo(step.lesson);
      } catch (error) {
        step.item.isStillSaved = true;
        if (this.current === step.item) this.#steps.push(step);
        throw new Error(`Not undone. ${error.message}`);
      }
      step.item.isStillSaved = false;
      this.#listener.undone();
    });
  }

  revisitSkipped() {
    this.#items.push(...this.#skipped.splice(0));
    this.#steps = this.#steps.filter((step) => !step.isSkip);
    this.#listener.changed();
  }

  /** A card that comes back unasked goes behind the one on the screen, on which the person may be typing. */
  #putBack(step, position) {
    const isOther = (item) => item.key !== step.item.key;
    this.#steps = this.#steps.filter((other) => other !== step);
    this.#skipped = this.#skipped.filter(isOther);
    this.#items = this.#items.filter(isOther).toSpliced(position, 0, step.item);
  }

  /** After the last piece of work the queue is loaded again, since each lesson may change what is doubtful. */
  #inTurn(work) {
    this.#version++;
    this.#unsaved++;
    this.#listener.changed();
    this.#saving = this.#saving
      .then(work)
      .catch(this.#listener.failed)
      .then(() => {
        this.#unsaved--;
        if (this.current) this.#listener.changed();
        this.reload();
      });
  }
}
